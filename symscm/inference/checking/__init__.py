"""Whether measured cells support a network, or prefer another."""
