"""The same work in other tools. Each module is a program, and those for the orders take the folder of the files."""
