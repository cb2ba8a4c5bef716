"""A counterfactual answer whose draws are spread over sets of rates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from symscm.inference.fitting.open_rates import Trial
from symscm.inference.fitting.prediction import WORTH_NAMING
from symscm.inference.tables import Condition
from symscm.queries.results import Counterfactual
from symscm.runtime.interventions import Do, by_names

BEYOND_CHANCE = 2.0  # times what the sets' means would scatter by from their draws alone
FOLLOWS = 0.6  # the rank correlation at which an effect follows a rate; chance gives 25 sets 0.2
FEWEST_SETS = 10


@dataclass(frozen=True, repr=False, eq=False)
class FittedCounterfactual(Counterfactual):
    """``open_rates`` has a sentence on each rate that the data leave open and the answer rests on."""

    open_rates: tuple[str, ...] = ()

    @classmethod
    def of(cls, answer: Counterfactual, open_rates: Sequence[str]) -> FittedCounterfactual:
        own = {each.name: getattr(answer, each.name) for each in fields(answer)}
        return cls(**own, open_rates=tuple(open_rates))

    @property
    def notes(self) -> list[str]:
        return [*super().notes, *self.open_rates]


def as_trial(do: Do | None, options: Mapping[str, Any]) -> Trial:
    """The experiment that is most like a question: its treatment, from time 0, read at its times."""
    given = by_names(options.get("given"))
    treatment = {name: x for name, x in (given | by_names(do)).items() if x is not None}
    times = next((options[k] for k in ("read", "time") if options.get(k) is not None), np.inf)
    from_rest = options.get("time") is None and options.get("read") is not None
    return Trial(
        Condition(treatment, given if from_rest else None), np.unique(np.asarray(times, float))
    )


def followers(answers: Sequence[Counterfactual], coordinates: np.ndarray) -> dict[int, list[str]]:
    """For some unknowns, the species whose effect differs between the sets as they do.

    Args:
        answers: One for each set.
        coordinates: Of those unknowns, as (set, unknown).
    """
    found: dict[int, list[str]] = {}
    if len(answers) < FEWEST_SETS or not coordinates.size:
        return found
    for name in (name for name in answers[0].samples if name not in answers[0].inactive):
        # Each is by (draw, time), for the average case.
        effects = [x.effect[name].to_numpy().mean(0) for x in answers]
        means = np.array([x.mean(0).ravel() for x in effects])
        chance = np.mean([x.var(0).ravel() / len(x) for x in effects], 0) ** 0.5
        spread = np.where(means.std(0) > BEYOND_CHANCE * chance, means.std(0), 0.0)
        if not spread.max() > WORTH_NAMING * abs(means.mean(0)).max():
            continue
        ranks = np.c_[means[:, spread.argmax()], coordinates].argsort(0).argsort(0)
        for at in np.flatnonzero(abs(np.corrcoef(ranks.T)[0, 1:]) > FOLLOWS):
            found.setdefault(int(at), []).append(str(name))
    return found
