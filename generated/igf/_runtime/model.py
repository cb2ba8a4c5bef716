"""One network's samples and counterfactuals. The library and scm.py both ask here."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .answering import Plan
from .equations import Equations
from .errors import SymscmError, check_count, listing, random_generator, unknown_name, warn
from .explanations.prior import Prior
from .interventions import Do, by_names, single_valued
from .memory import check_fits
from .methods import method_named, method_names
from .methods.protocol import Weighs
from .observations import Noise, Observations
from .questions.cases import by_condition, read_cells
from .questions.draws import joined
from .questions.question import Draws, Question
from .questions.worlds import World, world_under
from .verdicts import Outcome, Verdict

DOUBTING_METHODS = ("auto", "lna")  # by default the others take the model as it stands


@dataclass(frozen=True)
class Model:
    """A network, and what loads its factorised SCM for the paper's methods."""

    equations: Equations
    mechanisms: Callable[[World], Any] | None = None

    def sample(
        self,
        draws: int,
        do: Do | None = None,
        method: str = "auto",
        seed: Any = None,
        *,
        species: Iterable[Any] | None = None,
        spread: Any = None,
    ) -> Outcome:
        """Independent cells at equilibrium: one world, whose draws broadcast to (1, draws)."""
        check_count("draws", draws)
        plan, wanted = _plan(method, None), self.names(species)
        check_fits((len(wanted), draws))
        world = world_under(self.equations, do).counted
        question = self._question((world,), Observations(1, {}, {}), draws, seed, spread=spread)
        worlds, verdicts = plan.answer(question, None if species is None else wanted)
        return Outcome([_chosen(worlds[0], wanted)], 1, verdicts)

    def counterfactual(
        self,
        observed: Mapping[Any, Any],
        do: Do | None,
        draws: int = 1000,
        method: str = "auto",
        seed: Any = None,
        *,
        noise: Noise = 0.0,
        given: Do | None = None,
        time: float | None = None,
        start: float | None = None,
        prior: Prior | None = None,
        species: Iterable[Any] | None = None,
        mediators: Iterable[str] = (),
        runs: int | None = None,
        inference: str = "importance",
        spread: Any = None,
    ) -> Outcome:
        """The factual and the counterfactual world, and with ``mediators`` the nested one.

        The arguments are those of ``symscm.counterfactual``. ``observed`` maps names to columns.
        """
        check_count("draws", draws)
        plan, wanted, random = _plan(method, prior), self.names(species), random_generator(seed)
        _check_options(plan, time, start, runs, inference)
        seen, conditions = read_cells(self.equations, observed, noise)
        check_fits((2, len(wanted), seen.cells, draws))
        options = {
            "time": time,
            "start": start,
            "runs": runs,
            "inference": inference,
            "spread": spread,
        }
        actions = single_valued(by_names(given)), single_valued(by_names(do))
        verdicts: list[Verdict] = []

        def pieces() -> Iterator[tuple[np.ndarray, list[Draws]]]:
            for cells, worlds, own in by_condition(self.equations, *actions, seen, conditions):
                question = self._question(
                    worlds,
                    seen[cells],
                    draws,
                    random,
                    do=own,
                    mediators=frozenset(mediators),
                    **options,
                )
                drawn, how = plan.answer(question, None if species is None else wanted)
                verdicts.extend(replace(each, cells=cells[each.cells]) for each in how)
                yield cells, [_chosen(world, wanted) for world in drawn]

        outcome = Outcome(list(joined(pieces(), seen.cells, draws)), seen.cells, verdicts)
        return _without_unsupported(outcome, plan)

    def names(self, species: Iterable[Any] | None) -> list[str]:
        """Some species and outputs by name, checked; by default all."""
        known = dict.fromkeys(self.equations.readable)
        if species is None:
            return list(known)
        names = [species] if isinstance(species, str) else list(map(str, species))
        for name in names:
            if name not in known:
                raise unknown_name(name, "species or output", known)
        return names

    def _question(
        self, worlds: tuple[World, ...], seen: Observations, draws: int, seed: Any, **options: Any
    ) -> Question:
        random = random_generator(seed)
        return Question(
            worlds,
            seen,
            draws,
            random,
            mechanisms=self.mechanisms,
            **options,
        )


def _chosen(amounts: Draws, names: list[str]) -> Draws:
    """An output that goes on following time has no value at equilibrium."""
    return {name: amounts.get(name, np.full((1, 1), np.nan)) for name in names}


def _plan(method: str, prior: Prior | None) -> Plan:
    if method not in method_names():
        raise unknown_name(method, "method", method_names())
    chosen = None if method == "auto" else method_named(method)
    if prior is None:
        return Plan(chosen, Prior() if method in DOUBTING_METHODS else None)
    if not hasattr(prior, "as_it_stands"):
        raise SymscmError(f"prior is {prior!r}. Give a Prior, such as Prior(totals=0).")
    if chosen and not isinstance(chosen, Weighs):
        raise SymscmError(
            f"The method {method} takes the model as it stands. Leave prior or method out."
        )
    return Plan(chosen, prior)


def _check_options(plan: Plan, time: Any, start: Any, runs: int | None, inference: str) -> None:
    for name, value in (("time", time), ("start", start)):
        if value is not None and not (
            isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
        ):
            raise SymscmError(f"{name} is {value!r}. Give one time, 0 or more.")
    if runs is not None:
        check_count("runs", runs)
    factorised = plan.method is not None and not plan.method.automatic
    if inference != "importance" and not factorised:
        raise SymscmError(
            f"inference={inference!r} belongs to the paper's SCM. Use it with method='gaussian'."
        )
    if factorised and (time is not None or start):
        raise SymscmError(
            "The paper's SCM describes an equilibrium. Leave method out with time, start or path."
        )


def _without_unsupported(outcome: Outcome, plan: Plan) -> Outcome:
    """A cell that no run resembles gets no answer. Under `auto`, the other cells still get theirs."""
    unsupported = np.flatnonzero(outcome.support == 0)
    if not len(unsupported):
        return outcome
    cause = (
        f"Too few simulated runs resemble cell {listing(unsupported, 5)} to support an answer. "
        "Raise runs=, give noise=, or use method='master' where molecules are few."
    )
    if plan.method or len(unsupported) == outcome.cells:
        raise SymscmError(cause)
    warn(f"Their draws are NaN: {cause}")
    blank = np.where(outcome.support == 0, np.nan, 0)[:, None]
    worlds = [{name: values + blank for name, values in world.items()} for world in outcome.worlds]
    return replace(outcome, worlds=worlds)
