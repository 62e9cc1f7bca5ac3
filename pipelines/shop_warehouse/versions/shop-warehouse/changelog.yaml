format: 1
versions:
  - version: 1
    date: 2027-01-01
    entries:
      - First version
