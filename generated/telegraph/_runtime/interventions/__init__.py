"""The only reader of ``do`` and ``given``. Every entry point gets its worlds from here."""

from .forms import (
    Actions,
    Do,
    Initial,
    Reservoir,
    Scale,
    Schedule,
    Target,
    by_names,
    finite_number,
    has_schedule,
    single_valued,
    value_of,
    with_value,
)
from .resolving import resolve
from .restarts import restarted
from .stages import Stage, entered, moving_names, stages, without_targets
from .targets import solve_targets
from .withheld import withheld
from .worlds import both_worlds, changes, merged

__all__ = [
    "Actions",
    "Do",
    "Initial",
    "Reservoir",
    "Scale",
    "Target",
    "Schedule",
    "Stage",
    "entered",
    "finite_number",
    "has_schedule",
    "moving_names",
    "stages",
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
    "without_targets",
    "withheld",
]
