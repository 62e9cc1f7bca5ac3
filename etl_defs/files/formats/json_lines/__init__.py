"""JSON Lines. A number keeps the digits that the file has."""
