"""Questions that are built on counterfactuals: causation, mediation and ranking."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.presentation.display import described
from symscm.queries.cases import Observed, alike_cells, as_table, checked, read_observed
from symscm.queries.counterfactuals import counterfactual
from symscm.queries.draws import make_consistent, named_draws
from symscm.queries.lna import lna_draws
from symscm.queries.results import interval
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import (
    NoEquilibriumError,
    SymscmError,
    check_count,
    random_generator,
    unknown_name,
    warn,
)
from symscm.runtime.interventions import Do, Scale, by_names
from symscm.runtime.observations import Noise
from symscm.runtime.progress import Progress


def _readable(world: World, names: Sequence[Any]) -> list[str]:
    known = world.equations.readable
    chosen = [names] if isinstance(names, str) else list(map(str, names))
    for name in chosen:
        if name not in known:
            raise unknown_name(name, "species or output", known)
    return chosen


def causation(
    network: Network,
    do: Do,
    target: str,
    *,
    above: float | None = None,
    below: float | None = None,
    observed: Observed = None,
    treated: bool = False,
    draws: int = 10_000,
    **options: Any,
) -> pd.Series:
    """How likely ``do`` is to be the cause of the target's lying above, or below, a threshold.

    necessity: of the cells with that outcome under ``do``, the share that lack it without.
    sufficiency: of the cells that lack it without ``do``, the share that have it under ``do``.
    both: the share of all cells that have it under ``do``, and only then.

    A share of no cells is NaN. ``treated`` says that the cells were observed under ``do``. The
    options are those of ``counterfactual``.
    """
    (target,) = _readable(world_of(network), [target])
    if (above is None) == (below is None):
        raise SymscmError(f"The outcome needs one threshold for {target}. Give above= or below=.")
    if treated:
        given = by_names(options.pop("given", None))
        treatment = world_of(network, given | by_names(do)).do
        options["given"], do = treatment, {name: given.get(name) for name in treatment}
    answer = counterfactual(network, observed, do, draws, **options)
    worlds = [world[target].to_numpy() for world in (answer.factual, answer.samples)]
    worlds = [amounts[~np.isnan(amounts)] for amounts in worlds]
    outcomes = [x > above if above is not None else x < below for x in worlds]
    without, under = outcomes[::-1] if treated else outcomes
    caused = np.sum(under & ~without)
    groups = {"necessity": under.sum(), "sufficiency": (~without).sum(), "both": under.size}
    shares = pd.Series(
        {name: caused / size if size else np.nan for name, size in groups.items()},
        name="probability",
    )
    shares.attrs["method"] = answer.method
    return shares


def mediation(
    network: Network,
    do: Do,
    through: str | Sequence[str],
    target: str,
    observed: Observed = None,
    draws: int = 1000,
    seed: Any = None,
    *,
    noise: Noise = 0.0,
    given: Do | None = None,
    level: float = 0.9,
) -> pd.DataFrame:
    """The total effect on the target, split at some mediators, by the lna method.

    The direct effect is the one that is left if the mediators' pools follow their factual course.
    The indirect effect is the rest. For several cells, the effects are their average.
    """
    check_count("draws", draws)
    base, random = world_of(network, given), random_generator(seed)
    equations, mediators = base.equations, set(_readable(base, through))
    (target,) = _readable(base, [target])
    pools = (set(map(str, pool.species)) for pool in network.pools)
    members = {name for pool in pools if pool & mediators for name in pool}
    for name in sorted((mediators - members) | (members & {target, *by_names(do)})):
        raise SymscmError(
            f"{name} cannot mediate: it is an input, an output, or in the pool of the target or "
            "of do. Choose a species between them."
        )
    copied = [equations.changing.index(name) for name in sorted(members)]
    seen, conditions = read_observed(base, observed, noise)
    outcomes = np.empty((3, seen.cells, draws))
    for cells, factual, other in alike_cells(base, seen, conditions, do):
        if doubt := factual.not_gaussian or other.not_gaussian:
            warn(f"Mediation uses the Gaussian approximation, which is rough here because {doubt}.")
        own = checked(factual, seen[cells])
        changing, _ = lna_draws([factual, other], own, draws, random, copied)
        worlds = list(map(named_draws, (factual, other, other), changing))
        make_consistent(worlds[:2], factual, other, own)
        for outcome, world in zip(outcomes, worlds, strict=True):
            outcome[cells] = world[target]
    plain, treated, nested = outcomes.mean(1)
    effects = {"total": treated - plain, "direct": nested - plain, "indirect": treated - nested}
    rows = {name: (effect.mean(), *interval(effect, level)) for name, effect in effects.items()}
    return pd.DataFrame.from_dict(rows, "index", columns=["effect", "low", "high"])


def rank(
    network: Network,
    target: str,
    candidates: Mapping[str, Do] | Sequence[Do] | None = None,
    observed: Observed = None,
    *,
    goal: str = "lower",
    spare: Sequence[str] = (),
    penalty: float = 1.0,
    level: float = 0.9,
    **options: Any,
) -> pd.DataFrame:
    """Candidate interventions, best first, for one cell, some cells or the population.

    The score is the mean effect on the target in the direction of ``goal`` ("lower" or "raise"),
    less ``penalty`` times the size of the mean effect on each species in ``spare``. By default the
    candidates cut each rate constant to a tenth. The options are those of ``counterfactual``.
    """
    base = world_of(network, options.get("given"))
    (target,), spared = _readable(base, [target]), _readable(base, spare)
    if goal not in ("lower", "raise"):
        raise unknown_name(goal, "goal", ("lower", "raise"))
    if candidates is None:
        rates = (rate.name for rate in network.rates if rate.name in base.equations.rate_constants)
        candidates = {f"{name} / 10": {name: Scale(0.1)} for name in rates}
    elif not isinstance(candidates, Mapping):
        candidates = {described(by_names(do)): do for do in candidates}
    # Every candidate meets the same random numbers, so chance does not reorder them.
    options["seed"] = random_generator(options.get("seed")).integers(2**62)
    observed = as_table(base, observed)  # a file is read once
    rows: dict[str, dict[str, Any]] = {}
    progress = Progress("Ranking")
    for label, do in candidates.items():
        progress.show(len(rows) / len(candidates))
        try:
            answer = counterfactual(network, observed, do, **options)
        except NoEquilibriumError as refusal:
            rows[label] = {"note": str(refusal)}
            continue
        effect = np.nanmean(answer.effect[target], 0)
        sides = {f"effect on {name}": np.nanmean(answer.effect[name]) for name in spared}
        gain = -effect.mean() if goal == "lower" else effect.mean()
        score = gain - penalty * sum(map(abs, sides.values()))
        low, high = interval(effect, level)
        rows[label] = {
            "score": score,
            "effect": effect.mean(),
            "low": low,
            "high": high,
            **sides,
            "method": answer.method,
        }
    progress.close()
    if not any("score" in row for row in rows.values()):
        cause = next((row["note"] for row in rows.values()), "Give some.")
        raise SymscmError(f"No candidate can be ranked. {cause}")
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("intervention")
    return table.sort_values("score", ascending=False, kind="stable")
