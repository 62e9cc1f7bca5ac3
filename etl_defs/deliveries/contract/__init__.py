"""A contract file: its model, how it is read, and the drafts and templates that are made from it."""
