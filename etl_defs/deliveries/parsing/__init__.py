"""From a provider's files to typed tables: roles, conversion and constraints."""
