"""The runtime of gillespie.py."""
