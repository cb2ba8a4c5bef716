"""Model-independent code. Generated files embed the parts of it that they need, as text.

So a top-level name must be unique among the modules of one file. Annotations are not postponed:
dataclasses would then fail in a module that is loaded from its path, outside sys.modules.
"""
