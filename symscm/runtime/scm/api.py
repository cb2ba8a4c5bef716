"""The calls of scm.py. Their arguments are documented there."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import plain
from ..errors import SymscmError, check_count, listing, unknown_name
from ..interventions import Actions, Do, both_worlds, by_names, value_of, with_value
from ..model import Model
from ..observations import Noise, completed, read_observations
from ..questions.draws import alike_rows, compact
from ..verdicts import Outcome
from . import abduction as steps
from .abduction import SVI_STEPS, Counterfactual
from .assignments import Assignment, tensor
from .evaluation import evaluate
from .mechanisms import METHODS, Intervened, Mechanisms
from .models import amounts_as_sites, noise_as_sites
from .noise import generator_for
from .particles import Abduction
from .totals import Amounts


class StructuralModel:
    """A network's mechanisms, and the methods that work from its reactions."""

    def __init__(self, mechanisms: Mechanisms) -> None:
        self.mechanisms = mechanisms

    @functools.cached_property
    def _model(self) -> Model:
        equations = self.mechanisms.network
        return Model(equations, lambda world: self.mechanisms)

    def model(self, do: Do | None) -> Amounts:
        return amounts_as_sites(self.mechanisms.under(do, "gaussian"))

    def generative_model(self, do: Do | None) -> Amounts:
        return amounts_as_sites(self.mechanisms.under(do, "quantile"))

    def structural_model(self, do: Do | None, method: str) -> Amounts:
        return noise_as_sites(self.mechanisms.under(do, method))

    def means(self, do: Do | None) -> Amounts:
        return evaluate(
            self.mechanisms.under(do, "gaussian"), lambda name, assignment: assignment.mean
        )

    def assign(self, noise: Mapping[Any, Any], do: Do | None, method: str) -> Amounts:
        given, used = by_names(noise), set()

        def draw(name: str, assignment: Assignment) -> Tensor:
            if name not in given or not tensor(given[name]).isfinite().all():
                raise SymscmError(
                    f"The noise of {name} is missing or not finite. Give 0 for its median."
                )
            used.add(name)
            return assignment.assign(tensor(given[name]))

        scm = self.mechanisms.under(do, method)
        known = [*scm.equations.species, *self.mechanisms.block_of]
        unknown = given.keys() - set(known)
        if unknown and not scm.edited:  # an edited model may have sites of its own
            raise unknown_name(unknown.pop(), "species", known)
        amounts = evaluate(scm, draw)
        if unknown := unknown - used:
            raise unknown_name(unknown.pop(), "site", used)
        return amounts

    def abduct(
        self,
        observed: Mapping[Any, Any],
        draws: int,
        method: str,
        seed: Any,
        noise: Noise,
        given: Do | None,
        inference: str,
        svi_steps: int = SVI_STEPS,
    ) -> Abduction:
        check_count("draws", draws)
        scm = self._for_draws(given, method, per_cell=True)
        seen = read_observations(scm.equations.readable, observed, noise)
        _check_data_have_no_gradient(observed)
        seen = completed(scm.equations, scm.setting, seen)
        return steps.abduct(scm, seen, draws, generator_for(seed), inference, svi_steps)

    def predict(
        self, abduction: Abduction, do: Do | None, method: str, seed: Any
    ) -> Counterfactual:
        scm = self._for_draws(do, method, per_cell=True)
        return steps.predict(scm, abduction, generator_for(seed))

    def sample(self, draws: int, do: Do | None, method: str, seed: Any) -> Amounts:
        check_count("draws", draws)
        random, actions = generator_for(seed), by_names(do)
        if self._runs_directly(method, actions):
            return steps.sample(self._for_draws(do, method, per_cell=False), draws, random)
        table: dict[str, np.ndarray] = defaultdict(lambda: np.empty(draws))
        for rows, (own,) in _alike(draws, actions):
            (world,) = self._model.sample(len(rows), own, method, random).worlds
            for name, values in world.items():
                table[name][rows] = np.ravel(values)
        return {name: torch.from_numpy(values) for name, values in table.items()}

    def counterfactual(
        self,
        observed: Mapping[Any, Any],
        do: Do | None,
        draws: int,
        method: str,
        seed: Any,
        noise: Noise,
        given: Do | None,
        inference: str,
        **options: Any,
    ) -> Counterfactual:
        """``options`` are further arguments of ``Model.counterfactual``; None leaves one out."""
        random, before, after = generator_for(seed), by_names(given), by_names(do)
        options = {name: value for name, value in options.items() if value is not None}
        if self._runs_directly(method, before, after):
            if options:
                raise SymscmError(
                    f"The method {method} takes no {listing(options)}. Leave method out."
                )
            before, after = both_worlds(self.mechanisms.network, before, after)
            abduction = self.abduct(observed, draws, method, random, noise, before, inference)
            return self.predict(abduction, after, method, random)
        ask = functools.partial(
            self._model.counterfactual,
            draws=draws,
            method=method,
            seed=random,
            noise=noise,
            inference=inference,
            **options,
        )
        _check_data_have_no_gradient(observed)
        if not _has_vectors(before, after):
            return _as_tensors(ask(observed, after, given=before), draws)
        seen = read_observations(self.mechanisms.network.readable, observed, noise)
        cells = max(
            seen.cells, *(plain(value_of(x)).size for x in (*before.values(), *after.values()))
        )
        columns = {name: _for_each(name, values, cells) for name, values in seen.values.items()}
        places, parts = [], []
        for rows, (own_given, own_do) in _alike(cells, before, after):
            own = {name: values[rows] for name, values in columns.items()}
            places.append(rows)
            parts.append(_as_tensors(ask(own, own_do, given=own_given), draws, len(rows)))
        return _in_order(parts, np.argsort(np.concatenate(places)))

    def _runs_directly(self, method: str, *actions: Actions) -> bool:
        """Whether the mechanisms answer by themselves. The library's route takes only plain numbers."""
        if method in METHODS:
            return (
                bool(self.mechanisms.edits.mechanisms())
                or _has_vectors(*actions)
                or _has_gradient(*actions)
            )
        self.mechanisms.edits.check_reactions_are_current(method)
        if _has_gradient(*actions):
            raise _no_gradient(method)
        return False

    def _for_draws(self, do: Do | None, method: str, per_cell: bool) -> Intervened:
        scm = self.mechanisms.under(do, method, per_cell)
        if scm.counts and scm.requires_grad and torch.is_grad_enabled():
            raise _no_gradient(method)
        return scm


def _no_gradient(method: str) -> SymscmError:
    return SymscmError(
        f"The draws of method={method!r} have no gradient, and a value in do or given requires one. Use "
        "method='gaussian' or twin_model of pyro_model.py, or detach the value."
    )


def _has_gradient(*tables: Mapping[Any, Any]) -> bool:
    values = (value_of(value) for table in tables for _, value in table.items())
    return torch.is_grad_enabled() and any(
        getattr(x, "requires_grad", False) is True for x in values
    )


def _check_data_have_no_gradient(observed: Any) -> None:
    if isinstance(observed, Mapping) and _has_gradient(observed):
        raise SymscmError(
            "No gradient reaches what was observed. Detach it, or condition twin_model of pyro_model.py."
        )


def _has_vectors(*tables: Actions) -> bool:
    return any(plain(value_of(action)).ndim for table in tables for action in table.values())


def _for_each(name: str, value: Any, count: int) -> np.ndarray:
    values = plain(value).reshape(-1)
    if len(values) not in (1, count):
        raise SymscmError(
            f"{name} has {len(values)} values. Give one, or one for each of {count} cells."
        )
    return np.broadcast_to(values, count)


def _alike(count: int, *tables: Actions) -> Iterator[tuple[np.ndarray, list[Actions]]]:
    """Cells whose actions are the same, group by group, and those actions as single numbers."""
    vectors = [
        {k: _for_each(k, value_of(x), count) for k, x in table.items() if plain(value_of(x)).ndim}
        for table in tables
    ]
    columns = [values for table in vectors for values in table.values()]
    for rows in alike_rows(np.array(columns, float).reshape(-1, count).T):
        yield (
            rows,
            [
                table
                | {name: with_value(table[name], values[rows[0]]) for name, values in own.items()}
                for table, own in zip(tables, vectors, strict=True)
            ],
        )


def _as_tensors(outcome: Outcome, draws: int, cells: int | None = None) -> Counterfactual:
    shape = (cells or outcome.cells, draws)
    factual, other = (
        {name: _tensor_of(values).expand(shape) for name, values in world.items()}
        for world in outcome.worlds
    )
    return Counterfactual(other, factual, tensor(outcome.support).expand(shape[0]), outcome.method)


def _tensor_of(values: np.ndarray) -> Tensor:
    """It shares the array's memory where it may."""
    return torch.from_numpy(np.require(compact(values), float, "W"))


def _in_order(parts: list[Counterfactual], order: np.ndarray) -> Counterfactual:
    def gathered(tables: list[Any]) -> Amounts:
        return {name: torch.cat([table[name] for table in tables])[order] for name in tables[0]}

    sizes = torch.cat([part.effective_size for part in parts])[order]
    method = "+".join(dict.fromkeys(name for part in parts for name in part.method.split("+")))
    return Counterfactual(
        gathered(parts), gathered([part.factual for part in parts]), sizes, method
    )
