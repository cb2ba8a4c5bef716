"""Questions about a network that are answered from measured cells."""
