"""The bounds on a run, and on the code that is compiled for one."""

MAX_EVENTS = 1e10  # by default, a run that is heading for more is refused
MOST_VARYING_REACTIONS = 1000  # each has code of its own, which would take minutes to compile
DEEPEST_QUEUE = 64  # times events.PLACES_FOR_A_DELAY: how often one event can be waiting at once
