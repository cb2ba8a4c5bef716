"""Backdoor sets, frontdoor sets and instruments: finding them, and their estimands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx
import numpy as np

from symscm.derivation.spelling import latex_name
from symscm.runtime.errors import listing

MOST_MEDIATORS = 3


@dataclass(frozen=True)
class Strategy:
    """backdoor: adjust for ``given``. frontdoor: go ``through``. instrument: ``through``, given ``given``."""

    kind: str
    through: tuple[str, ...] = ()
    given: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.kind == "backdoor":
            return f"the backdoor set {{{listing(self.given)}}}"
        adjusted = f" given {listing(self.given)}" if self.given else ""
        return (
            f"the frontdoor set {{{listing(self.through)}}}"
            if self.kind == "frontdoor"
            else f"the instrument {self.through[0]}{adjusted}"
        )

    def effect(
        self, cause: str, outcome: str, names: Sequence[str], covariance: np.ndarray
    ) -> float:
        """The linear estimand: molecules of the outcome for one more of the cause.

        ``covariance`` is by (name, name), in the order of ``names``.
        """

        def slopes(of: str, on: Sequence[str], given: Sequence[str] = ()) -> np.ndarray:
            columns = [names.index(name) for name in (*on, *given)]
            among, onto = covariance[np.ix_(columns, columns)], covariance[columns, names.index(of)]
            return np.linalg.lstsq(among, onto)[0][: len(on)]

        if self.kind == "backdoor":
            return float(slopes(outcome, [cause], self.given)[0])
        if self.kind == "frontdoor":
            return float(
                slopes(outcome, self.through, [cause])
                @ [slopes(m, [cause])[0] for m in self.through]
            )
        return float(
            slopes(outcome, self.through, self.given)[0]
            / slopes(cause, self.through, self.given)[0]
        )

    def latex(self, cause: str, outcome: str) -> str:
        x, y = latex_name(cause), latex_name(outcome)
        m, z = (", ".join(map(latex_name, names)) for names in (self.through, self.given))
        if self.kind == "instrument":
            given = rf" \mid {z}" if z else ""
            top, bottom = (rf"\operatorname{{Cov}}({name}, {m}{given})" for name in (y, x))
            ratio = rf"\frac{{{top}}}{{{bottom}}}"
            return rf"\frac{{\partial}}{{\partial {x}}} \mathbb{{E}}[{y} \mid do({x})] = {ratio}"
        if self.kind == "frontdoor":
            right = (
                rf"\sum_{{{m}}} P({m} \mid {x}) \sum_{{{{{x}}}'}} P({y} \mid {{{x}}}', {m})\, "
                rf"P({{{x}}}')"
            )
        else:
            right = rf"\sum_{{{z}}} P({y} \mid {x}, {z})\, P({z})" if z else rf"P({y} \mid {x})"
        return rf"P({y} \mid do({x})) = {right}"


def find_strategy(
    whole: networkx.DiGraph, cause: str, outcome: str, known: dict[str, list[str]]
) -> Strategy | None:
    """The first of a backdoor set, a frontdoor set and an instrument that the known pools offer.

    Args:
        whole: The acyclic graph of pools.
        cause: A pool.
        outcome: Another pool.
        known: The other pools whose state is measured, each with the species that fix it.
    """
    above = {cause, outcome} | networkx.ancestors(whole, cause) | networkx.ancestors(whole, outcome)
    graph = networkx.DiGraph(whole.subgraph(above))

    def without_effects_of(nodes: Sequence[str]) -> networkx.DiGraph:
        return networkx.DiGraph(networkx.restricted_view(graph, [], list(graph.out_edges(nodes))))

    def species(nodes: Any) -> tuple[str, ...]:
        return tuple(name for node, names in known.items() if node in nodes for name in names)

    downstream, cut = networkx.descendants(graph, cause), without_effects_of([cause])
    upstream = [node for node in known if node in graph and node not in downstream]
    separator = networkx.find_minimal_d_separator(cut, cause, outcome, restricted=set(upstream))
    if separator is not None:
        return Strategy("backdoor", given=species(separator))
    between = [node for node in known if node in downstream]
    sizes = range(1, MOST_MEDIATORS + 1)
    subsets = (set(some) for size in sizes for some in itertools.combinations(between, size))
    for mediators in subsets:
        if (
            not networkx.has_path(networkx.restricted_view(graph, mediators, []), cause, outcome)
            and networkx.is_d_separator(cut, cause, mediators, set())
            and networkx.is_d_separator(
                without_effects_of(list(mediators)), mediators, outcome, {cause}
            )
        ):
            return Strategy("frontdoor", species(mediators))
    for instrument in upstream:
        separator = networkx.find_minimal_d_separator(
            cut, instrument, outcome, restricted=set(upstream) - {instrument}
        )
        if separator is not None and not networkx.is_d_separator(
            graph, instrument, cause, separator
        ):
            return Strategy("instrument", species({instrument})[:1], species(separator))
    return None
