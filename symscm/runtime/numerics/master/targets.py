"""How far a search for states must go."""

import numpy as np

from ...observations import Observations
from .chain import Chain
from .distribution import Distribution

# A pair of worlds has twice the dimensions, where each digit costs many states. A million draws
# cannot show an error of the second size.
TOLERANCE, COUPLED_TOLERANCE = 1e-6, 1e-3


def default_tolerance(chain: Chain) -> float:
    return TOLERANCE if len(chain.settings) == 1 else COUPLED_TOLERANCE


def deeper(found: Distribution, seen: Observations, rarity: float, floor: float) -> float:
    """The probability of the rarest cell; or, while one has none, far less than was assumed."""
    rarest = np.exp(found.matching(seen).log_rarity(found.probabilities).min())
    return max(float(rarest) or min(rarity, 1e-8) ** 1.7, floor)
