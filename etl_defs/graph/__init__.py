"""Declaring a pipeline: the builder, each node's SQL, and the frozen Plan that results."""
