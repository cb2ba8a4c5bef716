"""PEtab, versions 1 and 2: a model with its experiments, measurements and parameters."""
