"""Runs an author's SQL or Python on each record, and sets aside those on which it fails."""
