"""Runs one node of a Plan at a time, in DuckDB. It knows nothing of who calls it, or in which process."""
