"""Honest doubt about a surprising cell: it may have another rate, or another total."""
