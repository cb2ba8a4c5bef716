"""The distribution at a time. Rates may switch at set times."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from ...errors import SymscmError, listing
from ...observations import Observations
from .chain import INSTANT, Chain
from .distribution import Distribution, Start, start_at
from .growth import Growth, unguided
from .limits import DEFAULT_LIMITS, Budget, Limits
from .projection import Projection
from .resolvent import CALL_WORK, Resolvent
from .targets import default_tolerance, next_rarity, rarest_cell

ORDINARY = 1e-3  # the probability of a cell, until it is known
ROUNDING = 1e-16

# Hairer and Wanner's L-stable SDIRK method of order 4: what each stage takes from earlier ones.
DIAGONAL = 1 / 4
STAGES = (
    (),
    (1 / 2,),
    (17 / 50, -1 / 25),
    (371 / 1360, -137 / 2720, 15 / 544),
    (25 / 24, -49 / 48, 125 / 16, -85 / 12),
)
FEWEST_STEPS = 16
STEP_ERROR = 1e-6  # relative, in any probability
TYPICAL_HALVINGS, TYPICAL_SOLVES = 4, 1_000  # of the implicit steps over one interval
# Uniformisation keeps the tails exact, so it is preferred while it takes less work than this.
QUICK = 3e7


def at_time(
    chain: Chain,
    time: float,
    seen: Observations | None = None,
    start: Start | None = None,
    since: float = 0.0,
    tolerance: float | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Distribution:
    """The distribution at ``time`` of a chain that was at ``start`` at the time ``since``.

    The other arguments are those of ``equilibrium``. The error is what has left the set of states.
    """
    begin = start or start_at(chain.initial)
    budget = Budget(limits, chain.subject)
    return covering(
        lambda allowed: advance(chain, begin, since, time, allowed, budget),
        seen,
        tolerance or default_tolerance(chain),
        limits.rarest,
    )


def covering(
    solve: Callable[[float], Distribution],
    seen: Observations | None,
    tolerance: float,
    floor: float,
) -> Distribution:
    """Solve with an ever smaller error, until that is small beside the rarest cell's probability."""
    rarity = 1.0 if seen is None or seen.is_empty else ORDINARY
    while True:
        found = solve(tolerance * rarity)
        if seen is None or seen.is_empty or found.error == 0:
            return found
        rarest = rarest_cell(found, seen)
        if found.error <= tolerance * rarest or rarity <= floor:
            return replace(found, error=min(found.error / max(rarest, floor), 1))
        rarity = next_rarity(rarest, rarity, floor)


def advance(
    chain: Chain, start: Start, since: float, until: float, allowed: float, budget: Budget
) -> Distribution:
    """Follow the chain from one time to another, losing at most ``allowed`` of the probability."""
    times = _switch_times(chain, since, until)
    share, error = allowed / len(times), 0.0
    for begin, end in zip(times, times[1:], strict=False):
        found = _interval(chain.at((begin + end) / 2), start, end - begin, share, budget)
        start, error = Start(found.states, found.probabilities), error + found.error
    projection = Projection(chain.at(until), start.states)
    return Distribution(projection, start.probabilities[projection.order], error)


def _switch_times(chain: Chain, since: float, until: float) -> list[float]:
    """The ends of the intervals in which no rate changes."""
    if smooth := chain.smooth_reactions:
        raise SymscmError(
            f"The rate of reaction {listing(smooth, 5)} changes all the time, and the master "
            "equation follows only rates that switch at set times. Use method='paths'."
        )
    times = {since, until}
    for setting in chain.settings if chain.timed_reactions else ():
        times.update(
            float(chain.equations.apply(law, setting.values))
            for law in chain.equations.switch_times
        )
    return sorted(time for time in times if since <= time <= until)


def _interval(
    chain: Chain, start: Start, duration: float, allowed: float, budget: Budget
) -> Distribution:
    """Grow the set along where the chain spends its time, until little enough leaves it."""
    kept = start.probabilities > 0.1 * allowed / len(start.probabilities)
    dropped = start.probabilities[~kept].sum()
    projection = Projection(chain, start.states[:, kept])
    growth = Growth(0.9 * allowed / duration, 1 / duration, unguided, budget)
    while True:
        source = projection.spread(*start)
        final, times = _evolve(projection, source, duration, allowed, budget)
        shares = times / duration
        lost = float(times @ projection.leak)
        if lost + dropped <= allowed:
            projection.check_rates(shares)
            return Distribution(projection, final / final.sum(), lost + dropped)
        projection, _ = growth.next(projection, shares, source > 0)


def _evolve(
    projection: Projection, source: np.ndarray, duration: float, allowed: float, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities at the end, and the expected time in each state."""
    jumps = projection.exit_rates.max(where=~_fleeting(projection), initial=0) * duration
    work = (jumps + 100) * (CALL_WORK + projection.inflow.nnz + 3 * projection.size)
    resolvent = Resolvent(projection, 0, budget)
    implicit = TYPICAL_HALVINGS * resolvent.work + TYPICAL_SOLVES * resolvent.solving_work
    if work < max(implicit, QUICK):
        budget.spend(work)
        return _uniformised(projection, source, duration, allowed)
    return _implicit(projection, source, duration, allowed, budget)


def _fleeting(projection: Projection) -> np.ndarray:
    """Marks the states in which a pushed state has a molecule too many. They take no time."""
    return projection.exit_rates > INSTANT**0.5


def _without_fleeting(projection: Projection) -> tuple[sparse.csr_array, sparse.csr_array]:
    """By (target, source): the rates between lasting states, and the time in fleeting ones."""
    fleeting = _fleeting(projection)
    lasting = sparse.diags_array(1.0 * ~fleeting)
    stays = sparse.diags_array(fleeting / np.maximum(projection.exit_rates, 1))
    arrivals = projection.inflow @ lasting
    rates, times = lasting @ arrivals, 0 * arrivals
    while (passing := stays @ arrivals).sum() * INSTANT > ROUNDING * rates.sum():
        arrivals = projection.inflow @ passing
        rates, times = rates + lasting @ arrivals, times + passing
    return rates, times


def _uniformised(
    projection: Projection, source: np.ndarray, duration: float, allowed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Jensen's sum over a Poisson number of jumps, some of which stay in place."""
    from scipy import special

    inflow, fleeting_times = _without_fleeting(projection)
    exit_rates = np.where(_fleeting(projection), 0, projection.exit_rates)
    rate = max(exit_rates.max(), 1 / duration)
    mean, depth = rate * duration, 10 - math.log(allowed)
    counts = np.arange(math.ceil(mean + math.sqrt(2 * mean * depth) + depth))
    exactly = np.exp(counts * math.log(mean) - mean - special.gammaln(counts + 1))
    more = special.pdtrc(counts, mean)
    jump = sparse.csr_array(inflow + sparse.diags_array(rate - exit_rates)) / rate
    final, times, now = np.zeros(projection.size), np.zeros(projection.size), source
    for chance, onward in zip(exactly, more, strict=True):
        if chance > 1e-20 * allowed:
            final += chance * now
        times += onward * now
        now = jump @ now
    return final, (times + fleeting_times @ times) / rate


def _implicit(
    projection: Projection, source: np.ndarray, duration: float, allowed: float, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """For stiff chains and long times: halve the step until the result stays the same.

    The rarest states that matter must agree in relative terms, as the likeliest do.
    """
    steps, earlier = FEWEST_STEPS, None
    while True:
        resolvent = Resolvent(projection, steps / (DIAGONAL * duration), budget)
        budget.spend(len(STAGES) * steps * resolvent.solving_work)
        now, times = source, np.zeros(projection.size)
        for _ in range(steps):
            slopes: list[np.ndarray] = []  # times the step
            for weights, share in zip(STAGES, (*STAGES[-1], DIAGONAL), strict=True):
                known = now + sum(
                    weight * slope for weight, slope in zip(weights, slopes, strict=True)
                )
                stage = resolvent.rate * resolvent.factors.solve(known)
                slopes.append((stage - known) / DIAGONAL)
                times += share * duration / steps * stage
            now = stage
        times = abs(times)
        if times @ projection.leak > 100 * allowed:
            return abs(now), times  # the set must grow in any case
        if earlier is not None:
            error = abs(now - earlier) / (2**4 - 1)
            if (error <= STEP_ERROR * now + allowed / projection.size).all():
                return now.clip(0), times
        steps, earlier = 2 * steps, now
