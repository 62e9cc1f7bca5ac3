"""The versions of a pipeline: its changelog, a snapshot of each plan, and what differs between two."""
