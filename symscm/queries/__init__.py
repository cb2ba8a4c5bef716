"""Questions about a network, answered by its generated code."""
