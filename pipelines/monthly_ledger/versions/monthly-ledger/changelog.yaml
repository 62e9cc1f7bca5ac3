format: 1
versions:
  - version: 2
    date: 2026-12-31
    entries:
      - Expect a delivery within ten days of each month's end
  - version: 1
    date: 2026-12-31
    entries:
      - First version
