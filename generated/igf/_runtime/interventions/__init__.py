"""The only reader of ``do`` and ``given``. Every entry point gets its worlds from here."""

from .forms import (
    Actions,
    Do,
    Initial,
    Reservoir,
    Scale,
    Target,
    by_names,
    single_valued,
    value_of,
    with_value,
)
from .resolving import resolve
from .restarts import restarted
from .targets import solve_targets
from .worlds import both_worlds, changes, merged

__all__ = [
    "Actions",
    "Do",
    "Initial",
    "Reservoir",
    "Scale",
    "Target",
    "both_worlds",
    "by_names",
    "changes",
    "merged",
    "resolve",
    "restarted",
    "single_valued",
    "solve_targets",
    "value_of",
    "with_value",
]
