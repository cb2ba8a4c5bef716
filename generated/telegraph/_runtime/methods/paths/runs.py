"""Runs to a given time."""

from typing import Any

import numpy as np

from ...equations import CLOCK
from ...questions.question import Question
from ...simulator import Simulator


def snapshots_at_time(question: Question, runs: int) -> np.ndarray:
    """Runs from the initial state, at the question's time, as (world, readable name, run)."""
    equations, times = question.factual.equations, [question.time]
    read = (name for law in equations.outputs.values() for name in equations.reads(law))
    names = list(dict.fromkeys(name for name in (*equations.species, *read) if name != CLOCK))
    simulator = Simulator(equations)
    options: dict[str, Any] = {"species": names, "spread": question.spread}
    if question.start:
        given = question.factual.actions
        ends: Any = simulator.twins(
            times, runs, question.random, question.do, given, start=question.start, **options
        )
    else:
        settings = [world.setting for world in question.worlds]
        paths, _ = simulator.advance(settings, times, runs, question.random, **options)
        ends = np.moveaxis(paths, 2, 0)
    worlds = []
    for paths in ends:
        values = dict(zip(names, paths[:, 0].T, strict=True)) | {CLOCK: np.float64(question.time)}
        named = equations.with_outputs(values, {})
        worlds.append([np.broadcast_to(named[name], runs) for name in equations.readable])
    return np.array(worlds)
