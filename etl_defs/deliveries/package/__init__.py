"""Data Packages: writing them, and verifying them."""
