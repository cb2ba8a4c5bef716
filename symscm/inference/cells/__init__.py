"""The likelihoods of single cells, at equilibrium and in time."""
