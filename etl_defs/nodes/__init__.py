"""One file for each kind of node: its options, its columns and its execution. `plan.step` says what each has."""
