"""Failed records as queries: their errors, their JSON and their lineage."""
