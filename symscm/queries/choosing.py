"""What method="auto" picks, and why."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from symscm.queries import METHODS
from symscm.queries.costs import BUDGET
from symscm.queries.worlds import World
from symscm.runtime.errors import SymscmError, unknown_name, warn
from symscm.runtime.numerics.steady_state import NegativeAmountError
from symscm.runtime.progress import waiting
from symscm.runtime.simulator.limits import MAX_EVENTS

CHOSEN = "it was asked for"
TIMED = "the question is about a given time"
Result = TypeVar("Result")


def check_method(method: str) -> None:
    if method not in METHODS:
        raise unknown_name(method, "method", METHODS)


@waiting("Choosing a method")
def choose(worlds: Sequence[World], cost_of_paths: Callable[[], float]) -> tuple[str, str]:
    """lna where it is accurate, else paths where that is affordable, else lna with a warning."""
    try:
        doubt = next(filter(None, (world.not_gaussian for world in worlds)), "")
    except NegativeAmountError:
        return "quantile", "the rate equations go below zero, and only the exact laws stop there"
    if any(world.steady.relaxation == 0 for world in worlds):
        return "paths", doubt
    negative = next(filter(None, (world.turns_negative for world in worlds)), "")
    if not doubt:
        if negative:
            warn(negative)
        return "lna", "there is one stable state, with molecules enough for Gaussian fluctuations"
    obstacle = negative or next(filter(None, (world.uncountable for world in worlds)), "")
    if not obstacle and cost_of_paths() <= 4 * BUDGET:
        return "paths", doubt
    obstacle = obstacle or "Simulating it would take long; method='paths' does so all the same."
    warn(f"The Gaussian answer is rough, because {doubt}. {obstacle}")
    return "lna", f"{doubt}, but the process cannot be simulated in a few seconds"


def attempt(
    worlds: Sequence[World], method: str, reason: str, answer: Callable[[str, float], Result]
) -> tuple[Result, str, str]:
    """``answer(method, max_events)``, and the method and reason that hold in the end.

    Where it was auto that chose paths and the simulator refuses, lna stands in.
    """
    if method != "paths" or reason in (CHOSEN, TIMED):
        return answer(method, MAX_EVENTS), method, reason
    # Runs that head far past the estimate have left the equilibrium.
    limit = 100 * sum(world.events_until(world.burn_in) for world in worlds) + 1e6
    try:
        return answer(method, limit), method, reason
    except SymscmError as refusal:
        if any(world.steady.relaxation == 0 for world in worlds):
            raise
        warn(f"The Gaussian answer is rough, but exact runs failed. {refusal}")
    return answer("lna", limit), "lna", "exact runs failed"
