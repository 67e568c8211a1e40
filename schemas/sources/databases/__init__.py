"""Tables in PostgreSQL and DuckDB."""
