"""Which of several networks the data prefer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from symscm.inference.data import Measurement, Source, read_cells
from symscm.inference.fitting.fit import Fit, most_probable
from symscm.network import Network
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError, random_generator
from symscm.runtime.progress import Progress

FOLDS = 5
CLEAR = 3.0  # standard errors by which a candidate must lose


def compare(
    networks: Mapping[str, Network] | Sequence[Network],
    data: Source,
    seed: Any = 0,
    *,
    measurements: Mapping[str, Measurement] | None = None,
) -> pd.DataFrame:
    """Candidates by their held-out log-likelihood for a cell, best first.

    Where one cannot be told from the best, its verdict names the experiment that would tell.
    """
    named = networks if isinstance(networks, Mapping) else {each.name: each for each in networks}
    if len(named) < max(len(networks), 2):
        raise SymscmError(
            "Give two or more networks with different names, or a dict of them by label."
        )
    fits: dict[str, Fit] = {}
    held_out, progress = {}, Progress("Comparing")
    shuffling = random_generator(seed).integers(2**62)  # the same folds for every candidate
    for label, network in named.items():
        progress.show(len(fits) / len(named))
        fits[label] = most_probable(network, read_cells(network, data, measurements))
        if _explained(fits[label]) != _explained(fits[first := next(iter(named))]):
            raise SymscmError(
                f"{label} does not explain the same columns as {first}. "
                "Keep the columns that all candidates have."
            )
        held_out[label] = _held_out(fits[label], random_generator(shuffling))
    progress.close()
    best, *others = sorted(named, key=lambda label: -held_out[label].mean())
    rows = {best: (held_out[best].mean(), 0.0, 0.0, "best")}
    for label in others:
        gaps = held_out[label] - held_out[best]
        error = gaps.std() / len(gaps) ** 0.5
        # A loss of a few units in all comes from chance alone, however small its standard error.
        clearly = gaps.mean() < -CLEAR * error and gaps.sum() < -CLEAR
        verdict = "worse" if clearly else _telling_experiment(fits[best], fits[label])
        rows[label] = (held_out[label].mean(), gaps.mean(), error, verdict)
    columns = ["log_likelihood", "difference", "error", "verdict"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("network")


def _explained(fit: Fit) -> list[tuple[int, list[str]]]:
    names, groups = list(fit.likelihood.cells.measurements), fit.likelihood.groups
    return sorted((len(group.rows), sorted(names[at] for at in group.columns)) for group in groups)


def _held_out(fit: Fit, random: np.random.Generator) -> np.ndarray:
    """Each cell's log-likelihood under the rates that fit the other folds."""
    likelihood, cells = fit.likelihood, fit.likelihood.cells
    folds, values = random.permutation(len(cells.readings)) % FOLDS, np.zeros(len(cells.readings))
    for fold in range(FOLDS):
        training = likelihood.informative(cells[folds != fold].groups())
        logs = likelihood.maximise(fit.optimum.logs, training).logs
        values[folds == fold] = likelihood.of_each_cell(logs, cells[folds == fold])
    return values


def _telling_experiment(first: Fit, second: Fit) -> str:
    """Among holds of one species or input at a third of its level, where the two disagree most."""
    network, divergences = first.network, {}
    levels = world_of(network).amounts
    for name in [*(pool.name for pool in network.pools), *map(str, network.inputs)]:
        level = float(f"{levels[name] / 3:.2g}")
        try:
            laws = [fit.law_of_readings({name: level}) for fit in (first, second)]
        except SymscmError:
            continue  # it cannot be held, or the other network lacks it
        gap = laws[0][0] - laws[1][0]
        divergences[f"do({name}={level:g})"] = (
            gap @ np.linalg.pinv(laws[0][1] + laws[1][1], rcond=1e-9, hermitian=True) @ gap
        )
    best = max(divergences, key=divergences.__getitem__, default=None)
    if best is None or divergences[best] < 1e-3:
        return "cannot be told from the best, even by holding one species"
    return (
        f"cannot be told from the best; {best} would tell, in about "
        f"{max(round(2 * CLEAR**2 / divergences[best]), 10)} cells"
    )
