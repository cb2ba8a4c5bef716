"""The classes of refusals and warnings. Import them from ``errors``."""


class SymscmError(ValueError):
    """A model or a question that cannot be answered as it stands."""


class NoEquilibriumError(SymscmError):
    """The network grows without bound, oscillates, or does not settle for another reason."""


class SymscmWarning(UserWarning):
    """Something about an answer that its user must know."""
