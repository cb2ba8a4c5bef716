"""Code that serves every network. A generated package has a copy of it, named ``_runtime``.

So its imports are relative, and it needs neither SymPy nor pandas.
"""
