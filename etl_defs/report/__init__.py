"""The `GraphRunReport`, and the progress on the way to it."""
