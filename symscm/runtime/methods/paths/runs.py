"""Calls the exact simulator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...equations import CLOCK
from ...questions.question import Question
from ...setting import Setting


def run_from(
    question: Question, settings: Sequence[Setting], times: Sequence[float], runs: int
) -> np.ndarray:
    """Runs that start at the settings' amounts, as (run, time, world, changing species)."""
    names = question.factual.equations.changing
    if whole := question.factual.whole:
        settings = [replace(each, values=whole.setting.values | each.values) for each in settings]
    return question.simulator().advance(
        settings, times, runs, question.random, species=names, spread=question.spread
    )[0]


def snapshots_at_time(question: Question, runs: int) -> np.ndarray:
    """Twins from the initial state at the question's time, as (world, readable name, run)."""
    factual, other = (world.actions for world in question.worlds)
    equations = question.factual.equations
    lifted = dict.fromkeys(factual.keys() - other.keys())
    changes = {name: action for name, action in other.items() if factual.get(name) != action}
    read = (name for law in equations.outputs.values() for name in equations.reads(law))
    names = list(dict.fromkeys(name for name in (*equations.species, *read) if name != CLOCK))
    pair = question.simulator().twins(
        [question.time],
        runs,
        question.random,
        lifted | changes,
        factual,
        species=names,
        start=question.start or 0,
        spread=question.spread,
    )
    worlds = []
    for paths in pair:
        values = dict(zip(names, paths[:, 0].T, strict=True)) | {CLOCK: np.float64(question.time)}
        named = equations.with_outputs(values, {})
        worlds.append([np.broadcast_to(named[name], runs) for name in equations.readable])
    return np.array(worlds)
