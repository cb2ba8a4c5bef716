"""Which intervention does most for least."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.presentation.display import described
from symscm.queries.counterfactual import counterfactual
from symscm.queries.results import interval
from symscm.queries.tables import Observed, as_table
from symscm.queries.units import accepts_units
from symscm.queries.worlds import model_of
from symscm.runtime.errors import NoEquilibriumError, SymscmError, random_generator, unknown_name
from symscm.runtime.interventions import Do, Scale, by_names
from symscm.runtime.methods.auto import NoMethodError
from symscm.runtime.progress import Progress


@accepts_units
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
    model = model_of(network)
    (target,), spared = model.names([target]), model.names(spare)
    if goal not in ("lower", "raise"):
        raise unknown_name(goal, "goal", ("lower", "raise"))
    if candidates is None:
        rates = (rate.name for rate in network.rates if rate.name in model.equations.rate_constants)
        candidates = {f"{name} / 10": {name: Scale(0.1)} for name in rates}
    elif not isinstance(candidates, Mapping):
        candidates = {described(by_names(do)): do for do in candidates}
    # Every candidate meets the same random numbers, so chance does not reorder them.
    options["seed"] = random_generator(options.get("seed")).integers(2**62)
    observed = as_table(network, observed)  # a file is read once
    rows: dict[str, dict[str, Any]] = {}
    with Progress("Ranking") as progress:
        for label, do in candidates.items():
            progress.show(len(rows) / len(candidates))
            try:
                answer = counterfactual(network, observed, do, species=[target, *spared], **options)
            except (NoEquilibriumError, NoMethodError) as refusal:
                rows[label] = {"note": str(refusal)}
                continue
            effect = np.nanmean(answer.effect[target], 0)
            sides = {f"effect on {name}": np.nanmean(answer.effect[name]) for name in spared}
            gain = -effect.mean() if goal == "lower" else effect.mean()
            low, high = interval(effect, level)
            rows[label] = {
                "score": gain - penalty * sum(map(abs, sides.values())),
                "effect": effect.mean(),
                "low": low,
                "high": high,
                **sides,
                "method": answer.method,
            }
    if not any("score" in row for row in rows.values()):
        cause = next((row["note"] for row in rows.values()), "Give some.")
        raise SymscmError(f"No candidate can be ranked. {cause}")
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("intervention")
    return table.sort_values("score", ascending=False, kind="stable")
