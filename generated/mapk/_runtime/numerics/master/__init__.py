"""The master equation on the states that matter, for one world or for coupled ones.

chain = Chain(equations, [setting], ["M"])     # M, and all that its course depends on
found = equilibrium(chain, seen)               # or at_time(chain, 5.0, seen)
found.amounts()["M"], found.probabilities, found.error, found.log_likelihood(seen)
found.under([other_setting])                   # other rates on the same states: one solve
"""

from .chain import Chain, needed_species
from .distribution import Distribution, Start, start_at
from .limits import WORK_PER_SECOND, Limits, TooManyStatesError
from .long_run import Equilibrium, equilibrium
from .matching import Matching
from .size import estimated_states
from .targets import FINE_TOLERANCE
from .transient import at_time

__all__ = [
    "FINE_TOLERANCE",
    "WORK_PER_SECOND",
    "Chain",
    "Distribution",
    "Equilibrium",
    "Limits",
    "Matching",
    "Start",
    "TooManyStatesError",
    "at_time",
    "equilibrium",
    "estimated_states",
    "needed_species",
    "start_at",
]
