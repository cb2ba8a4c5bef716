"""The runtime of scm.py."""
