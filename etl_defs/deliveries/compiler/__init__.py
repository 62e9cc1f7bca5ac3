"""Compiles a contract to a pipeline and to SQL, and confines that SQL."""
