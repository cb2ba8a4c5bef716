"""Turn a reaction network into a causal model, a simulator and a derivation."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, so nobody waits for torch without need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
