"""SQL expressions, which DuckDB evaluates inside a task."""
