"""The kinds of node that a contract compiles to, one module a stage."""
