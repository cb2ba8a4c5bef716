"""What would these cells have been under that intervention?"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.cases import Observed, alike_cells, checked, read_observed
from symscm.queries.choosing import CHOSEN, TIMED, attempt, check_method, choose
from symscm.queries.draws import Draws, joined, make_consistent, named_draws
from symscm.queries.lna import lna_draws
from symscm.queries.paths import Schedule, least_cost, path_draws, too_few_runs
from symscm.queries.results import Counterfactual, Verdict
from symscm.queries.simulation import labelled, twins
from symscm.queries.worlds import World, world_of
from symscm.runtime.arrays import span
from symscm.runtime.errors import SymscmError, check_count, random_generator, warn
from symscm.runtime.interventions import Do, by_names
from symscm.runtime.memory import check_fits
from symscm.runtime.observations import Noise, Observations


def counterfactual(
    network: Network,
    observed: Observed,
    do: Do | None,
    draws: int = 1000,
    method: str = "auto",
    seed: Any = None,
    *,
    noise: Noise = 0.0,
    given: Do | None = None,
    time: float | None = None,
    start: float = 0.0,
    path: pd.DataFrame | str | os.PathLike[str] | None = None,
    runs: int | None = None,
    inference: str = "importance",
    executor: Any = None,
) -> Counterfactual:
    """What the observed cells would have been under ``do``.

    Args:
        network: The network.
        observed: Amounts by name, or a DataFrame or a file with a row for each cell. NaN is a
            missing value, a column ``do_<name>`` is what each cell was under, and an empty dict
            asks about the whole population.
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
    seen, conditions = read_observed(base, observed, noise)
    schedule = Schedule(time, start, runs, executor)
    if (schedule.timed or path is not None) and method not in ("auto", "paths"):
        raise SymscmError(
            f"The method {method} describes an equilibrium. "
            "Use method='paths' with time, start or path."
        )
    if inference != "importance" and method not in ("quantile", "gaussian"):
        raise SymscmError(
            f"inference={inference!r} belongs to the paper's SCM. Use it with method='gaussian'."
        )
    check_fits((2, len(base.equations.readable), seen.cells, draws))
    question = _Question(draws, method, schedule, inference, random)
    verdicts: list[Verdict] = []

    def parts() -> Iterator[tuple[np.ndarray, Sequence[Draws]]]:
        for cells, factual, other in alike_cells(base, seen, conditions, do, time is None):
            for pair, verdict in question.answers(cells, factual, other, seen[cells]):
                verdicts.append(verdict)
                yield verdict.cells, pair

    if path is None:
        pair = joined(parts(), seen.cells, draws)
    elif time is None or seen.values or conditions:
        raise SymscmError(
            "A path fixes the whole cell. Give observed={} and the time at which the record ends."
        )
    else:
        paths = twins(network, time, do, draws, random, given=given, start=start, path=path)
        pair = [{str(name): x.to_numpy()[at].T for name, x in paths.items()} for at in (0, 1)]
        reason = "a recorded path can be conditioned on exactly"
        verdicts.append(Verdict(np.arange(1), "paths", reason, draws))
    support = np.empty(seen.cells)
    for verdict in verdicts:
        support[span(verdict.cells)] = verdict.support
    if len(unsupported := np.flatnonzero(support == 0)):
        if method != "auto" or len(unsupported) == seen.cells:
            raise too_few_runs(unsupported)
        warn(f"Their draws are NaN: {too_few_runs(unsupported)}")
        blank = np.where(support == 0, np.nan, 0)[:, None]
        pair = [{name: values + blank for name, values in world.items()} for world in pair]
    cases = pd.RangeIndex(seen.cells)
    if isinstance(observed, pd.DataFrame) and len(observed) == seen.cells:
        cases = observed.index.to_flat_index()
    shape, names = (seen.cells, draws), base.equations.readable
    factual, samples = (
        labelled(
            {n: np.broadcast_to(world[n], shape) for n in names}, {"case": cases, "draw": None}
        )
        for world in pair
    )
    inactive = frozenset(list(total)[-1] for total in base.equations.totals)
    return Counterfactual(samples, factual, by_names(do), support, tuple(verdicts), inactive)


@dataclass(frozen=True)
class _Question:
    """What is asked of every group of cells."""

    draws: int
    method: str
    schedule: Schedule
    inference: str
    random: np.random.Generator

    def answers(
        self, cells: np.ndarray, factual: World, other: World, seen: Observations
    ) -> Iterator[tuple[Sequence[Draws], Verdict]]:
        """One answer for the cells, and a second for those that auto's first choice failed."""
        worlds, timed = [factual, other], self.schedule.timed
        method, reason = self.method, CHOSEN
        seen = checked(factual, seen)
        if method == "auto":
            cost = functools.partial(least_cost, worlds, seen, self.draws)
            method, reason = ("paths", TIMED) if timed else choose(worlds, cost)
        answer = functools.partial(self._answer, factual, other)
        (pair, support, at_odds), method, reason = attempt(
            worlds, method, reason, functools.partial(answer, seen)
        )
        yield pair, Verdict(cells, method, reason, support, at_odds)
        rare = np.flatnonzero(support == 0)
        if self.method != "auto" or timed or not len(rare):
            return
        if all(world.steady.relaxation > 0 for world in worlds):
            pair, support, at_odds = answer(seen[rare], "lna", 0)
            reason = "too few simulated runs resemble the cell, so a rate may be wrong"
            yield pair, Verdict(cells[rare], "lna", reason, support, at_odds)

    def _answer(
        self, factual: World, other: World, seen: Observations, method: str, max_events: float
    ) -> tuple[Sequence[Draws], Any, dict[int, dict[str, float]]]:
        """Both worlds' draws, how many runs or draws support each cell, and the disputed rates."""
        draws, random = self.draws, self.random
        support: Any = draws
        at_odds: dict[int, dict[str, float]] = {}
        if method == "paths":
            schedule = replace(self.schedule, max_events=max_events)
            pair, support = path_draws(factual, other, seen, draws, schedule, random)
        elif method == "lna":
            changing, at_odds = lna_draws([factual, other], seen, draws, random)
            pair = [named_draws(factual, changing[0]), named_draws(other, changing[1])]
        else:
            from symscm.queries.structural import structural_draws

            pair, support = structural_draws(
                factual, other, seen, draws, method, self.inference, random
            )
        make_consistent(pair, factual, other, seen, self.schedule.timed)
        return pair, support, at_odds
