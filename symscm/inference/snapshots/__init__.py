"""Likelihoods of cells at equilibrium, and the choice among them."""
