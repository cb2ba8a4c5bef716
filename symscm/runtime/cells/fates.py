"""Whether chance, and not a cell's own rate equations, decides where it goes."""

from dataclasses import replace

import numpy as np

from ..errors import NoEquilibriumError, listing
from ..numerics.fates import doubtful_fate, may_die_out
from ..numerics.kinetics import Kinetics
from ..numerics.stable_states import has_one_state
from ..numerics.steady_state import SteadyState
from ..questions.history import settled_worlds
from ..questions.question import Question
from ..questions.runs import Runs
from ..questions.worlds import World
from .dynamics import Objection

FIRST_PROBES, MOST_PROBES = 3, 24  # runs that are searched for other stable states
# A run whose sd comes to this share of the way to another stable state may cross the border.
NEAR_A_BORDER = 0.06
NOISY = 0.05  # of a species' peak; with less noise, no other state is looked for
ERROR_AT_A_BORDER = 0.3  # such runs go either way, and their errors partly cancel
WAYPOINTS = 12
SEVERAL_STATES = "there are several stable states, and chance decides between them"


def objections_in_time(
    question: Question, legs: list[Kinetics], widest: np.ndarray
) -> list[Objection]:
    """From one run's path in each stage and world, and each run's largest sd as (run, species)."""
    everyone = np.ones(len(widest))
    peaks = np.max([abs(leg.start[0]).max(0) for leg in legs], 0)
    for leg in legs:
        if cause := _breaks_down(leg):
            return [Objection(cause, everyone)]
    if has_one_state(question.factual.equations) or not (widest > NOISY * peaks).any():
        return []
    near = np.zeros(len(widest), bool)
    for world in (world for world in question.worlds if world.settles):
        for other in world.other_states:
            gap = abs(other - world.steady.amounts)
            telling = gap > NOISY * (other + world.steady.amounts)
            near |= (widest > NEAR_A_BORDER * gap)[:, telling].all(-1)
    return [Objection(SEVERAL_STATES, ERROR_AT_A_BORDER * near)]


def _breaks_down(leg: Kinetics) -> str:
    """What whole molecules do on this path that the rate equations do not; empty if nothing."""
    path, parts = leg.start[0], leg.parts
    rates = leg.rates(leg.start)[0]
    for reaction, own in zip(parts.reactions, rates.T, strict=True):
        if not reaction.continuous and own.min() < -1e-6 * abs(own).max():
            return f"the rate of reaction {reaction.name} can be negative"
        for name, count in reaction.needs.items():
            if name in leg.species and not callable(count):
                left = path[:, leg.species.index(name)]
                if (
                    own[left < count + 3 * np.sqrt(abs(path).max(0)[leg.species.index(name)])]
                    > NOISY * own.max()
                ).any():
                    return f"reaction {reaction.name} can run out of {name}"
    kinetics, peaks = leg.cases(0), abs(path).max(0)
    live, waypoints = (rates != 0).any(0), path[:: len(path) // WAYPOINTS + 1]
    reached = SteadyState(
        peaks, peaks, live, kinetics.reduced(live, peaks), 0, False, 0, 0, waypoints
    )
    if len(lost := may_die_out(kinetics, reached)):
        return f"{listing(np.array(leg.species)[lost], 3)} may die out by chance"
    return ""


def objections_at_rest(question: Question, runs: Runs) -> list[Objection]:
    """From some of the runs, each looked into as a world of its own."""
    if has_one_state(question.factual.equations):
        return []
    causes, has_others = [], False
    spread_out = np.random.default_rng(0).permutation(runs.count)
    for row in spread_out[:MOST_PROBES]:
        if len(causes) == FIRST_PROBES and not has_others and not any(causes):
            break
        worlds = _worlds_of(question, runs[np.array([row])])
        try:
            has_others |= any(world.other_states for world in worlds)
            causes.append(max(doubtful_fate(world.linear, world.other_states) for world in worlds))
        except NoEquilibriumError:
            causes.append("where some cells come to rest depends on the path taken")
    share = ERROR_AT_A_BORDER * np.mean([bool(cause) for cause in causes])
    return [Objection(max(causes), np.full(runs.count, share))]


def _worlds_of(question: Question, run: Runs) -> tuple[World, ...]:
    numbers = [{name: x.item() for name, x in own.items()} for own in (run.factors, run.conditions)]
    single = Runs(1, *numbers)
    _, *actions = single.stages(replace(question, start=None))[0]
    settings = single.first_settings(question, len(question.worlds))
    equations = question.factual.equations
    worlds = tuple(World(equations, *own) for own in zip(actions, settings, strict=False))
    return settled_worlds(replace(question, worlds=worlds))
