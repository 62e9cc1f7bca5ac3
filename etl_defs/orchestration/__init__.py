"""Turns a Plan into a Dagster job, and runs it. No earlier layer imports Dagster."""
