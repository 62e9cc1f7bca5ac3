"""Runs consecutive row-by-row nodes in one pass over their records.

Each node describes its work as a `stage`. `query` makes one query of the stages, and `scan` runs it, perhaps over a
`feed`, and hands the rows to `parts`, which has a `writer` for each file. `sharing` gives each node its part of the
result, and through `timing` of the time.
"""
