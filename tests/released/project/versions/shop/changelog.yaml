format: 1
versions:
  - version: 1
    date: 2026-12-31
    entries:
      - The first version
