"""The lazy table: readers, steps and writers."""
