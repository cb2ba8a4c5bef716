"""A question as the methods see it: its worlds, its cells, and its independent parts."""
