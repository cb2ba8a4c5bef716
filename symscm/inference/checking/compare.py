"""Which of several networks the data prefer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from symscm.inference.checking.rivals import Rival, on_one_scale
from symscm.inference.data import Source, read_cells
from symscm.inference.fitting.estimate import Estimate
from symscm.network import Network
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError, random_generator
from symscm.runtime.measurement import Measurement
from symscm.runtime.numerics.lyapunov import pseudo_inverse
from symscm.runtime.progress import Progress

FOLDS = 5
CLEAR = 3.0  # standard errors by which a candidate must lose
INDISTINGUISHABLE = 1e-3  # the squared distance between two laws' means, in standard deviations
FEWEST_SUGGESTED = 10  # cells


def compare(
    networks: Mapping[str, Network] | Sequence[Network],
    data: Source,
    seed: Any = 0,
    *,
    measurements: Mapping[str, Measurement] | None = None,
) -> pd.DataFrame:
    """Candidates by their held-out log-likelihood for a cell, best first.

    Where one cannot be told from the best, its verdict names the experiment that would tell.

    Args:
        networks: Two or more, with different names or by label.
        data: The cells, as for ``fit``.
        seed: For the split into folds.
        measurements: As for ``fit``.
    """
    named = networks if isinstance(networks, Mapping) else {each.name: each for each in networks}
    if len(named) < max(len(networks), 2):
        raise SymscmError(
            "Give two or more networks with different names, or a dict of them by label."
        )
    rivals = [Rival(k, each, read_cells(each, data, measurements)) for k, each in named.items()]
    estimates = dict(zip(named, on_one_scale(rivals), strict=True))
    folds = random_generator(seed).permutation(len(rivals[0].cells.readings)) % FOLDS
    held_out = {}
    with Progress("Comparing") as progress:
        for label, estimate in estimates.items():
            held_out[label] = _held_out(estimate, folds)
            progress.show(len(held_out) / len(named))
    best, *others = sorted(named, key=lambda label: -held_out[label].mean())
    rows = {best: (held_out[best].mean(), 0.0, 0.0, "best")}
    for label in others:
        gaps = held_out[label] - held_out[best]
        error = gaps.std() / len(gaps) ** 0.5
        # A loss of a few units in all comes from chance alone, however small its standard error.
        clearly = gaps.mean() < -CLEAR * error and gaps.sum() < -CLEAR
        verdict = "worse" if clearly else _telling_experiment(estimates[best], estimates[label])
        rows[label] = (held_out[label].mean(), gaps.mean(), error, verdict)
    columns = ["log_likelihood", "difference", "error", "verdict"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("network")


def _held_out(estimate: Estimate, folds: np.ndarray) -> np.ndarray:
    """Each cell's log-likelihood under the rates that fit the other folds."""
    likelihood, values = estimate.likelihood, np.zeros(len(folds))
    for fold in range(FOLDS):
        own = folds == fold
        point = likelihood.only(~own).maximise(estimate.optimum.point).point
        values += likelihood.only(own).of_each_row(point)
    return values


def _telling_experiment(first: Estimate, second: Estimate) -> str:
    """Among holds of one species or input at a third of its level, where the two disagree most."""
    network, distances = first.network, {}
    world = world_of(network)
    levels = world.amounts if world.settles else world.setting.values
    columns = list(second.problem.measurements)
    order = [columns.index(column) for column in first.problem.measurements]
    for name in [*(pool.name for pool in network.pools), *map(str, network.inputs)]:
        level = float(f"{levels[name] / 3:.2g}")
        if name in world.equations.changing and not world.uncountable:
            level = round(level)
        try:
            mean, covariance = first.moments_under({name: level})
            other_mean, other_covariance = second.moments_under({name: level})
        except SymscmError:
            continue  # it cannot be held, or the other network lacks it
        gap, spread = mean - other_mean[order], covariance + other_covariance[np.ix_(order, order)]
        distances[f"do({name}={level:g})"] = gap @ pseudo_inverse(spread) @ gap
    best = max(distances, key=distances.__getitem__, default=None)
    if best is None or distances[best] < INDISTINGUISHABLE:
        return "cannot be told from the best, even by holding one species"
    count = max(round(2 * CLEAR**2 / distances[best]), FEWEST_SUGGESTED)
    return f"cannot be told from the best; {best} would tell, in about {count} cells"
