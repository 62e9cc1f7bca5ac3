"""What happens while Dagster executes the graph: staging, progress, the report, and the executors."""
