"""From a network and its derivation to Python source, and from there to a module."""
