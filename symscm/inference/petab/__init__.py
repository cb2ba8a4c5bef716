"""A PEtab problem as a table of means, for the same fit as any other."""
