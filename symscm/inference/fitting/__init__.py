"""Rates from measured cells, and what the data leave open."""
