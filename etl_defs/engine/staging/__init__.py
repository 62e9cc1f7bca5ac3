"""Where a run keeps its records and its nodes' outcomes: a private folder, or S3."""
