"""What a check finds, and how each reader is told."""
