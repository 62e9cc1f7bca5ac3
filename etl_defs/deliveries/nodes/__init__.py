"""One file for each kind of node in a contract's pipeline."""
