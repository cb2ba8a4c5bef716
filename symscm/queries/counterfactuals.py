"""What would these cells have been under that intervention?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.cases import alike_cells, checked
from symscm.queries.choosing import CHOSEN, check_method, choose, event_limit, instead_of_paths
from symscm.queries.lna import lna_draws
from symscm.queries.paths import (
    FEWEST_SNAPSHOTS,
    SNAPSHOTS_OF_A_RUN,
    Schedule,
    path_draws,
    too_few_runs,
)
from symscm.queries.results import Counterfactual
from symscm.queries.simulation import labelled, twins
from symscm.queries.worlds import World, reached, world_of
from symscm.runtime.errors import SymscmError, check_count, random_generator, warn
from symscm.runtime.interventions import Do, by_names
from symscm.runtime.observations import (
    Noise,
    Observations,
    read_observations,
)
from symscm.runtime.resources import allocate
from symscm.runtime.settling import named_amounts


def counterfactual(
    network: Network,
    observed: Mapping[Any, Any] | pd.DataFrame,
    do: Do | None,
    draws: int = 1000,
    method: str = "auto",
    seed: Any = None,
    *,
    noise: Noise = 0.0,
    given: Do | None = None,
    time: float | None = None,
    start: float = 0.0,
    path: pd.DataFrame | None = None,
    runs: int | None = None,
    inference: str = "importance",
    executor: Any = None,
) -> Counterfactual:
    """What the observed cells would have been under ``do``.

    Args:
        network: The network.
        observed: Amounts by name, or a DataFrame with a row for each cell. NaN is a missing value.
            An empty dict asks about the whole population.
        do: The intervention. An entry of None lifts that entry of ``given``.
        draws: How many draws for each cell.
        method: "auto", "lna", "paths", or the paper's "quantile" and "gaussian".
        seed: A whole number or a NumPy Generator.
        noise: The standard deviation of measurement, for all names or by name.
        given: The intervention under which the cells were observed.
        time: When they were observed, if not at equilibrium. This needs "paths".
        start: When ``do`` begins. This needs "paths".
        path: Every event of one cell up to ``time``, as ``events`` gives it, instead of a snapshot.
        runs: How many twins "paths" simulates.
        inference: For the paper's methods, "importance" or "svi".
        executor: Where "paths" runs, as for ``simulate``.
    """
    check_count("draws", draws)
    check_method(method)
    base, random = world_of(network, given), random_generator(seed)
    seen = read_observations(base.equations, observed, noise)
    schedule = Schedule(time, start, runs, executor)
    if (time is not None or start or path is not None) and method not in ("auto", "paths"):
        raise SymscmError(
            f"The method {method} describes an equilibrium. "
            "Use method='paths' with time, start or path."
        )
    if inference != "importance" and method not in ("quantile", "gaussian"):
        raise SymscmError(
            f"inference={inference!r} belongs to the paper's SCM. Use it with method='gaussian'."
        )
    names = [*base.equations.species, *base.equations.outputs]
    answer = Answer.empty(len(names), seen.cells, draws)
    if path is not None:
        if time is None or seen.values:
            raise SymscmError(
                "A path fixes the whole cell. Give observed={} and the time at which the record "
                "ends."
            )
        paths = twins(network, time, do, draws, random, given=given, start=start, path=path)
        answer.amounts[:] = np.stack([paths[name].to_numpy() for name in names], 1).reshape(
            answer.amounts.shape
        )
        answer.note(np.arange(1), "paths", "a recorded path can be conditioned on exactly", draws)
    else:
        for cells, factual, other in alike_cells(base, seen, do, time is None):
            _answer(answer, cells, factual, other, seen[cells], method, schedule, inference, random)
    unsupported = np.flatnonzero(answer.support == 0)
    if len(unsupported) and (method != "auto" or len(unsupported) == seen.cells):
        raise too_few_runs(unsupported)
    if len(unsupported):
        warn(f"Their draws are NaN: {too_few_runs(unsupported)}")
    cases = (
        observed.index.to_flat_index()
        if isinstance(observed, pd.DataFrame) and len(observed) == seen.cells
        else np.arange(seen.cells)
    )
    factual_set, samples = (
        labelled(dict(zip(names, world, strict=True)), {"case": np.asarray(cases), "draw": None})
        for world in answer.amounts
    )
    return Counterfactual(
        samples,
        factual_set,
        by_names(do),
        tuple(answer.methods),
        tuple(answer.reasons),
        answer.support,
        tuple(answer.at_odds),
    )


@dataclass
class Answer:
    """The result while it is filled in, some cells at a time."""

    amounts: np.ndarray  # (world, name, cell, draw)
    methods: np.ndarray
    reasons: np.ndarray
    support: np.ndarray
    at_odds: list[dict[str, float]]

    @classmethod
    def empty(cls, names: int, cells: int, draws: int) -> Answer:
        texts = [np.full(cells, "", dtype=object) for _ in range(2)]
        return cls(
            allocate((2, names, cells, draws)),
            texts[0],
            texts[1],
            np.zeros(cells),
            [{} for _ in range(cells)],
        )

    def note(self, cells: np.ndarray, method: str, reason: str, support: Any) -> None:
        self.methods[cells], self.reasons[cells], self.support[cells] = method, reason, support


def _answer(
    answer: Answer,
    cells: np.ndarray,
    factual: World,
    other: World,
    seen: Observations,
    method: str,
    schedule: Schedule,
    inference: str,
    random: np.random.Generator,
) -> None:
    seen, draws, reason = checked(factual, seen), answer.amounts.shape[-1], CHOSEN
    automatic, timed = method == "auto", schedule.time is not None or schedule.start > 0
    if automatic and timed:
        method, reason = "paths", "the question is about a given time"
    elif automatic:
        method, reason = choose([factual, other], FEWEST_SNAPSHOTS // SNAPSHOTS_OF_A_RUN)
    support: Any = draws
    if method == "paths":
        guessed = automatic and not timed
        limited = (
            replace(schedule, max_events=event_limit([factual, other])) if guessed else schedule
        )
        try:
            amounts, support = path_draws(factual, other, seen, draws, limited, random)
        except SymscmError as refusal:
            if not guessed:
                raise
            method, reason = instead_of_paths([factual, other], refusal)
    if method == "lna":
        changing, at_odds = lna_draws([factual, other], seen, draws, random)
        amounts = named_draws([factual, other], changing)
        for cell, suspects in zip(cells, at_odds, strict=True):
            answer.at_odds[cell] = suspects
    elif method != "paths":
        from symscm.queries.structural import structural_draws

        amounts, support = structural_draws(factual, other, seen, draws, method, inference, random)
    make_consistent(amounts, factual, other, seen, timed)
    if len(cells) == len(answer.support):
        answer.amounts = amounts
    else:
        answer.amounts[:, :, cells] = amounts
    answer.note(cells, method, reason, support)
    rare = np.flatnonzero(answer.support[cells] == 0)
    if (
        len(rare)
        and automatic
        and not timed
        and min(factual.steady.relaxation, other.steady.relaxation) > 0
    ):
        _answer(answer, cells[rare], factual, other, seen[rare], "lna", schedule, inference, random)
        answer.reasons[cells[rare]] = (
            "too few simulated runs resemble the cell, so a rate may be wrong"
        )


def named_draws(worlds: list[World], changing: np.ndarray) -> np.ndarray:
    """From the changing species to every species and output, as (world, name, cell, draw)."""
    equations = worlds[0].equations
    amounts = allocate(
        (len(worlds), len(equations.species) + len(equations.outputs), *changing.shape[2:])
    )
    for world, own, rows in zip(worlds, changing, amounts, strict=True):
        for row, values in zip(
            rows,
            named_amounts(equations, world.setting, np.moveaxis(own, 0, -1)).values(),
            strict=True,
        ):
            row[...] = values
    return amounts


def make_consistent(
    amounts: np.ndarray,
    factual: World,
    other: World,
    seen: Observations,
    timed: bool = False,
) -> None:
    """What was seen exactly is the factual amount, and what the intervention cannot reach keeps it."""
    equations = factual.equations
    names = [*equations.species, *equations.outputs]
    differs = reached(factual, other, timed)
    changed = differs | {
        name
        for name in equations.values
        if factual.setting.values[name] != other.setting.values[name]
    }
    first, second = (dict(zip(names, world, strict=True)) for world in amounts)
    answered = ~np.isnan(amounts[0, 0, :, 0])
    for name in names:
        law = equations.outputs.get(name)
        if law and not timed:
            for world, values in ((factual, first), (other, second)):
                values[name][...] = equations.apply(
                    law,
                    world.setting.values
                    | {s: values[s].clip(0) for s in equations.reads(law) if s in values},
                )
        exact = seen.exact(name)
        known = answered & ~np.isnan(exact)
        first[name][known] = exact[known, None]
        if changed.isdisjoint(equations.reads(law)) if law else name not in differs:
            second[name][...] = first[name]
