"""How far the derived model can be trusted on the user's own network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from symscm.network import Network
from symscm.queries.compiling import derive
from symscm.queries.costs import BUDGET, cost_of_run
from symscm.queries.counterfactuals import counterfactual
from symscm.queries.display import Displayed
from symscm.queries.paths import Schedule, twin_snapshots
from symscm.queries.sampling import sample
from symscm.queries.scoring import coverage, crps
from symscm.queries.simulation import simulate
from symscm.queries.worlds import World, reached, world_of
from symscm.runtime.errors import SymscmError, check_count, random_generator
from symscm.runtime.interventions import Do

SCORED_CELLS, SCORED_AMOUNTS = 400, 8000  # at most; the second is over all species
# A difference counts once it is both clear of chance and this large.
MEAN_TOLERANCE, SPREAD_TOLERANCE, CORRELATION_TOLERANCE = 0.2, 0.1, 0.1


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Displayed):
    """The paper's SCM and each counterfactual method, against the Markov process."""

    do: dict[str, Any]
    laws: pd.DataFrame  # means, spreads and correlations of the SCM and the process
    intervened: pd.DataFrame  # the same under do
    effects: (
        pd.DataFrame
    )  # the effect by the ODE, by coupled runs, by same-seed runs and by the SCM
    coverage: pd.DataFrame  # of each method's 90% intervals, and its CRPS
    verdicts: pd.Series
    notes: tuple[str, ...]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        under = ", ".join(
            f"{name}={action:g}" if isinstance(action, float) else f"{name}={action}"
            for name, action in self.do.items()
        )
        return {
            "Verdicts on the paper's SCM": self.verdicts.to_frame(),
            "Equilibrium laws": self.laws.round(3),
            f"Laws under do({under})": self.intervened.round(3),
            "Effects": self.effects.round(3),
            "90% counterfactual intervals, against coupled runs": self.coverage.round(3),
        }

    def parts(self) -> Sequence[str | pd.DataFrame]:
        return [*(part for titled in self.tables.items() for part in titled), *self.notes]


def validate(
    network: Network, do: Do | None = None, runs: int | None = None, seed: Any = 0
) -> Validation:
    """Compare the SCM and the methods with ``runs`` coupled runs: by default 2,000, or fewer if slow.

    Without ``do``, the first rate constant that matters is divided by 3.
    """
    factual, random = world_of(network).counted, random_generator(seed)
    derivation = derive(network)
    other = _default_intervention(factual) if do is None else world_of(network, do).counted
    if factual.uncountable:
        raise SymscmError(factual.uncountable)
    affordable = 4 * BUDGET / cost_of_run([factual, other])
    if runs is None and affordable < 100:
        raise SymscmError(
            f"One run of {network.name} takes about {factual.events_until(factual.burn_in):.0e} "
            "events to "
            "settle. Lower molecules_per_unit, or give runs= and wait."
        )
    runs = int(min(2000, affordable)) if runs is None else runs
    check_count("runs", runs)
    names = [s.name for pool in network.pools for s in pool.species if s not in pool.conservation]
    process, twin = (
        pd.DataFrame(w)[names]
        for w in twin_snapshots(factual, other, runs, Schedule(), random, independent=True)
    )
    laws, intervened = (
        _compare(cells, sample(network, 4 * runs, world.do, "quantile", random)[names])
        for cells, world in ((process, factual), (twin, other))
    )
    moved = [
        name for name in names if name in reached(factual, other) and name not in other.setting.held
    ]
    scored = min(SCORED_CELLS, max(SCORED_AMOUNTS // len(names), 20))
    cells, truth = process[:scored], twin[:scored]
    scores, notes = {}, []
    answers: dict[str, Any] = {}
    for method in ("auto", "lna", "quantile", "gaussian"):
        try:
            same = "auto" in answers and answers["auto"].method == method
            answers[method] = answer = (
                answers["auto"]
                if same
                else counterfactual(network, cells, other.do, 200, method, random)
            )
        except SymscmError as refusal:
            notes.append(f"The method {method} refuses: {refusal}")
            continue
        for name in moved:
            outcome = answer.samples[name].to_numpy(), truth[name].to_numpy()
            scores[name, method] = {"coverage": coverage(*outcome), "crps": crps(*outcome)}
    if "auto" in answers:
        notes.append(f"auto chose {answers['auto'].method}, because {answers['auto'].reason}.")
    shared_seed, time = random.integers(2**62), max(factual.burn_in, other.burn_in)
    apart = [
        simulate(network, time, runs, shared_seed, world.do, species=names)
        for world in (factual, other)
    ]
    differences = {"coupled": twin - process, "same seed": apart[1] - apart[0]}
    differences |= {"scm": answers["quantile"].effect} if "quantile" in answers else {}
    effects = {"ode": {name: other.amounts[name] - factual.amounts[name] for name in names}}
    for label, difference in differences.items():
        effects[f"{label} mean"] = {name: float(difference[name].mean()) for name in names}
        effects[f"{label} sd"] = {name: float(difference[name].std()) for name in names}
    paces, parents = (
        derivation.survey.paces,
        {s.name: p.parents for p in network.pools for s in p.species},
    )
    verdicts = {
        name: _verdict(
            laws.loc[name],
            runs,
            len(names),
            paces.get(name, 0),
            {p.name: paces[p.name] for p in parents[name] if paces.get(p.name)},
        )
        for name in names
    }
    table = pd.DataFrame(
        [(*key, *row.values()) for key, row in scores.items()],
        columns=["species", "method", "coverage", "crps"],
    )
    table = table.set_index(["species", "method"]).loc[moved] if scores else table
    return Validation(
        other.do,
        laws,
        intervened,
        pd.DataFrame(effects),
        table,
        pd.Series(verdicts, name="verdict"),
        tuple(notes),
    )


def _default_intervention(world: World) -> World:
    for name in world.equations.rate_constants:
        other = world_of(world.network, {name: float(world.setting.values[name]) / 3}).counted
        if (
            other.settles
            and not other.uncountable
            and not np.allclose(other.steady.amounts, world.steady.amounts)
        ):
            return other
    return world


def _compare(process: pd.DataFrame, model: pd.DataFrame) -> pd.DataFrame:
    gaps = (process.corr() - model.corr()).abs()
    return pd.DataFrame(
        {
            "process mean": process.mean(),
            "scm mean": model.mean(),
            "process sd": process.std(),
            "scm sd": model.std(),
            "ks distance": {
                name: stats.ks_2samp(process[name], model[name], method="asymp").statistic
                for name in process
            },
            "correlation error": gaps.max().fillna(0),
        }
    )


def _verdict(
    law: pd.Series, runs: int, species: int, pace: float, parents: dict[str, float]
) -> str:
    chance = (3 + np.log10(species)) / np.sqrt(runs)
    sd = max(law["process sd"], law["scm sd"])
    faults = {
        "mean": abs(law["process mean"] - law["scm mean"])
        > max(MEAN_TOLERANCE, chance) * sd + 1e-9,
        "spread": abs(law["process sd"] - law["scm sd"])
        > max(SPREAD_TOLERANCE, chance) * sd + 1e-9,
        "correlations": law["correlation error"] > max(CORRELATION_TOLERANCE, chance),
    }
    wrong = " and ".join(name for name, fault in faults.items() if fault)
    verdict = f"off in {wrong}" if wrong else "agrees with the process"
    if not parents:
        return f"{verdict}; no parent fluctuates"
    fastest = max(parents, key=parents.__getitem__)
    return (
        f"{verdict}; it relaxes {pace / parents[fastest]:.2g} times as fast as its parent {fastest}"
    )
