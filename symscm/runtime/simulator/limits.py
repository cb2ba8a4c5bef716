"""The bound on a run's length."""

MAX_EVENTS = 1e10  # by default, a run that is heading for more is refused
