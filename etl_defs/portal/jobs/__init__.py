"""Checks and exports, which wait in the `queue` until a `worker` process runs their `tasks`."""
