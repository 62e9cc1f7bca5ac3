"""The pages. They hold no rule of their own: each asks `workflow` or `workspace`."""
