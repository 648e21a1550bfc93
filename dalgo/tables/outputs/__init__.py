"""Writing tables, and swapping them into place."""
