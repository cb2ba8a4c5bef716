"""How far a search for states must go."""

import numpy as np

from ...observations import Observations
from .chain import Chain
from .distribution import Distribution

# A pair of worlds has twice the dimensions, where each digit costs many states. A million draws
# cannot show an error of the second size.
TOLERANCE, COUPLED_TOLERANCE = 1e-6, 1e-3
FINE_TOLERANCE = 1e-10  # for a law that is differentiated


FIRST_GUESS, DEEPENING = 1e-8, 1.7  # each search for a cell goes a third more standard deviations


def default_tolerance(chain: Chain) -> float:
    return TOLERANCE if len(chain.settings) == 1 else COUPLED_TOLERANCE


def rarest_cell(found: Distribution, seen: Observations) -> float:
    """Its probability; 0 if the states that would explain it have not been reached."""
    return float(np.exp(found.matching(seen).log_rarity(found.probabilities).min()))


def next_rarity(rarest: float, assumed: float, floor: float) -> float:
    """What to assume of the rarest cell next. While it has no probability, far less than before."""
    return max(min(rarest, assumed) / 2 or min(assumed, FIRST_GUESS) ** DEEPENING, floor)
