"""The runtime of scm.py: it runs the mechanisms of pyro_model.py as a structural causal model."""
