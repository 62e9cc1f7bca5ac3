"""Turns a plan into a Dagster graph, which a job and a set of assets both wrap."""
