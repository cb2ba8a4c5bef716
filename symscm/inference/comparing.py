"""Which of several networks the data prefer, and which single edge they would add or drop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import sympy

from symscm.inference.data import Measurement, Source, read_cells
from symscm.inference.fitting import Fit, free_rates
from symscm.inference.likelihood import Likelihood
from symscm.network import Network, Reaction
from symscm.network.algebra import fresh_name
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError, random_generator
from symscm.runtime.resources import Progress

FOLDS = 5
CLEAR = 3.0  # standard errors by which a candidate must lose
MOST_EDGES = 500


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
    named = (
        dict(networks)
        if isinstance(networks, Mapping)
        else {network.name: network for network in networks}
    )
    if len(named) < max(len(networks), 2):
        raise SymscmError(
            "Give two or more networks with different names, or a dict of them by label."
        )
    fits, held_out, progress = {}, {}, Progress("Comparing")
    folds, first_columns = None, None
    for label, network in named.items():
        cells = read_cells(network, data, measurements)
        likelihood = Likelihood(network, cells, free_rates(network, None))
        used = [
            (len(group.rows), sorted(list(cells.measurements)[at] for at in group.columns))
            for group in likelihood.groups
        ]
        used.sort()
        if folds is None:
            folds, first_columns = (
                random_generator(seed).permutation(len(cells.readings)) % FOLDS,
                used,
            )
        if used != first_columns:
            raise SymscmError(
                f"{label} does not explain the same columns as {next(iter(named))}. "
                "Keep the columns that all candidates have."
            )
        fits[label] = Fit(likelihood, likelihood.maximise(), 0)
        held_out[label] = np.zeros(len(folds))
        for fold in range(FOLDS):
            logs = likelihood.maximise(
                fits[label].optimum.logs, likelihood.informative(cells[folds != fold].groups())
            ).logs
            held_out[label][folds == fold] = likelihood.of_each_cell(logs, cells[folds == fold])
            progress.show((len(fits) - 1 + fold / FOLDS) / len(named))
    progress.close()
    order = sorted(named, key=lambda label: -held_out[label].mean())
    rows = {}
    for label in order:
        gaps = held_out[label] - held_out[order[0]]
        error = gaps.std() / len(gaps) ** 0.5
        # A loss of a few units in all comes from chance alone, however small its standard error.
        clearly = gaps.mean() < -CLEAR * error and gaps.sum() < -CLEAR
        verdict = (
            "best"
            if label == order[0]
            else "worse"
            if clearly
            else _telling_experiment(fits[order[0]], fits[label])
        )
        rows[label] = (held_out[label].mean(), gaps.mean(), error, verdict)
    return pd.DataFrame.from_dict(
        rows, "index", columns=["log_likelihood", "difference", "error", "verdict"]
    ).rename_axis("network")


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


def score_edges(
    network: Network, data: Source, *, measurements: Mapping[str, Measurement] | None = None
) -> pd.DataFrame:
    """Each network one edge away, refitted, by its change in BIC. Below about -6, a change is supported.

    An edge is dropped by removing the reactions that read it, and added as a mass-action reaction.
    """
    cells = read_cells(network, data, measurements)

    def fitted(candidate: Network) -> Fit:
        likelihood = Likelihood(candidate, cells, free_rates(candidate, None))
        return Fit(likelihood, likelihood.maximise(), 0)

    if 2 * len(network.pools) * (len(network.pools) - 1) > MOST_EDGES:
        raise SymscmError(f"That is over {MOST_EDGES} networks to fit. Pick some, and use compare.")
    base = fitted(network)
    candidates, progress = dict(_neighbours(base.network)), Progress("Scoring edges")
    rows: dict[str, dict[str, Any]] = {}
    for label, candidate in candidates.items():
        progress.show(len(rows) / len(candidates))
        try:
            other = fitted(candidate)
        except SymscmError as refusal:
            rows[label] = {"note": str(refusal)}
            continue
        gain = other.optimum.log_likelihood - base.optimum.log_likelihood
        extra = len(other.likelihood.names) - len(base.likelihood.names)
        rows[label] = {
            "log_likelihood": gain,
            "bic": extra * np.log(len(cells.readings)) - 2 * gain,
        }
    progress.close()
    table = pd.DataFrame.from_dict(rows, "index").reindex(columns=["log_likelihood", "bic", "note"])
    return table.fillna({"note": ""}).sort_values("bic", kind="stable").rename_axis("change")


def _neighbours(network: Network) -> Iterator[tuple[str, Network]]:
    levels = world_of(network).amounts
    values = network.values | {symbol: levels[symbol.name] for symbol in network.species}
    for pool in network.pools:
        child = pool.species[0]
        for parent in (parent for parent in pool.parents if parent in network.changing):
            kept = [
                r
                for r in network.reactions
                if parent not in r.rate.free_symbols or r.change.keys().isdisjoint(pool.species)
            ]
            yield f"drop {parent} -> {child}", network.replace(reactions=kept)
        models = {r.change[child] > 0: r for r in reversed(pool.reactions) if child in r.change}
        for source in (
            other
            for other in network.pools
            if other is not pool and set(other.species).isdisjoint(pool.parents)
        ):
            for gains, model in models.items():
                reactants = [species for species in model.reactants if species in pool.species]
                law = sympy.Mul(source.species[0], *reactants)
                rate = sympy.Symbol(fresh_name("v_new", {symbol.name for symbol in values}))
                flux, unit = (float(formula.xreplace(values)) for formula in (model.rate, law))
                if flux > 0 and unit > 0:
                    used, made = (
                        {s: n for s, n in side.items() if s in pool.species}
                        for side in (model.reactants, model.products)
                    )
                    added = Reaction(
                        used,
                        made,
                        rate * law,
                        fresh_name("added", {r.name for r in network.reactions}),
                    )
                    changed = network.replace(
                        reactions=[*network.reactions, added],
                        parameters={**network.parameters, rate: 0.1 * flux / unit},
                    )
                    yield f"add {source.name} {'->' if gains else '-|'} {child}", changed
