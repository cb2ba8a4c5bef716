"""What pyro_model.py calls for a block of species whose distribution has no closed form."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ..arrays import stack
from ..equations import Equations
from ..errors import SymscmError
from ..interventions.holds import with_holds
from ..setting import Setting
from ..whole_molecules import in_counts
from .assignments import Assignment, tensor
from .edits import check_propensities
from .gaussian import Gaussian
from .included._value import Value
from .last_event import final_equations, final_setting
from .pointwise import pointwise
from .solver import Solver, read_by
from .totals import Amounts, with_totals


class JointDistribution:
    """Some species at equilibrium with their parents held still, solved from their reactions.

    Args:
        solver: How to solve it.
        equations: The network.
        p: The parameters, as attributes.
        species: Those that are drawn, in order.
        parents: The amounts of the other changing species that their reactions read.
        totals: Each conserved total, under the species that follows from it.
        fields: The attribute of ``p`` for each parameter that Python needs another name for.
    """

    def __init__(
        self,
        solver: type[Solver],
        equations: Equations,
        p: Any,
        species: Sequence[str],
        parents: Mapping[str, Value] = {},
        totals: Mapping[str, Value] = {},
        fields: Mapping[str, str] = {},
    ) -> None:
        self.solver, self.network, self.drawn = solver, equations, tuple(species)
        self.species = (*species, *totals)
        self.equations = equations = final_equations(equations)
        self.arguments = {**parents, **totals}
        for name in read_by(equations, self.species):
            if name not in equations.changing:
                if hasattr(p, fields.get(name, name)):
                    self.arguments[name] = getattr(p, fields.get(name, name))
            elif name not in parents:
                raise SymscmError(
                    f"A propensity in gillespie.py makes {name} a parent of {species[0]}, and "
                    "pyro_model.py does not pass it. Add it there, or generate the package again."
                )
        self._last: tuple[Tensor, Solver] | None = None

    def given(self, *earlier: Value) -> "Conditional":
        """The distribution of the next species, given the amounts of those before it."""
        return Conditional(self, earlier)

    def without_noise(self, *earlier: Value) -> Tensor:
        """The next of some continuous variables, which their parents determine."""
        return _determined(self.given(*earlier))

    def sample_in_turn(self) -> list[Tensor]:
        """A site for each species."""
        amounts: list[Tensor] = []
        for name in self.drawn:
            amounts.append(pyro.sample(name, self.given(*amounts)))
        return amounts

    def root(self, held: Mapping[str, Value]) -> Sequence[Tensor]:
        """Where the rate equations of the drawn species rest, with those in ``held`` kept there."""
        check_propensities(self.network, self.species, "twin_model")
        held = {name: held[name] for name in self.drawn if name in held}

        def solved(table: Tensor) -> Tensor:
            columns = table.unbind(-1)
            setting = self.setting(_initial(self.network, False), False, columns)
            amounts = dict(zip(held, columns[len(self.arguments) :], strict=True))
            setting = with_holds(self.equations, setting.values, amounts, set())
            solver = Gaussian(self.equations, setting, self.species, counts=False)
            for at, name in enumerate(solver.drawn):
                amounts[name] = solver.cases.spread(solver.moments[0][:, at])
            return stack([amounts[name] for name in self.drawn])

        return self.at_each_point(solved, list(held.values())).unbind(-1)

    def setting(self, base: Setting, counts: bool, arguments: Sequence[Value] = ()) -> Setting:
        """``base`` with this block's arguments, or with other values for them, in the same order."""
        numbers = map(tensor, arguments or self.arguments.values())
        given: Amounts = dict(zip(self.arguments, numbers, strict=False))
        totals = {name: given.pop(name) for name in self.species[len(self.drawn) :]}
        if counts and self.equations.variation:  # a cell's own total is the nearest count
            totals = {name: (total + 0.5).floor() for name, total in totals.items()}
        values = base.values | given
        return replace(base, values=values | with_totals(self.equations, values, totals))

    def at_each_point(self, function: Callable[[Tensor], Tensor], more: Sequence[Value]) -> Tensor:
        """A function of the arguments and some more values, side by side along the last axis."""
        values = [*self.arguments.values(), *more, 0.0]  # the last keeps the table from being empty
        types = [x.dtype for x in values if isinstance(x, Tensor) and x.is_floating_point()]
        dtype = functools.reduce(torch.promote_types, types or [torch.get_default_dtype()])
        table = stack([tensor(value) for value in values])
        return pointwise(lambda rows: function(rows[..., :-1]), table).to(dtype)

    def assignment(self, table: Tensor, earlier: int) -> Assignment:
        """From the arguments and then the amounts of some species, that of the next species."""
        arguments, amounts = table.tensor_split([len(self.arguments)], -1)
        if self._last is None or table.requires_grad or not self._last[0].equal(arguments):
            counts = _is_countable(self.network)
            setting = self.setting(_initial(self.network, counts), counts, arguments.unbind(-1))
            solver = self.solver(self.equations, setting, self.species, counts)
            self._last = None if table.requires_grad else (arguments, solver)
        else:
            solver = self._last[1]
        before = dict(zip(self.drawn[:earlier], amounts.unbind(-1), strict=False))
        return solver.conditional(self.drawn[earlier], before)


class Conditional(dist.TorchDistribution):
    """One species of a JointDistribution, given those before it. It is solved when it is used."""

    arg_constraints: dict = {}

    def __init__(
        self, joint: JointDistribution, earlier: Sequence[Value], batch_shape: Sequence[int] = ()
    ) -> None:
        self.joint, self.earlier, self.name = joint, earlier, joint.drawn[len(earlier)]
        shapes = {x.shape for x in (*joint.arguments.values(), *earlier) if isinstance(x, Tensor)}
        super().__init__(torch.broadcast_shapes(batch_shape, *shapes), validate_args=False)

    @property
    def support(self) -> Any:
        equations = self.joint.network
        counted = _is_countable(equations) and self.name not in equations.continuous
        return dist.constraints.nonnegative_integer if counted else dist.constraints.real

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Conditional":
        return Conditional(self.joint, self.earlier, batch_shape)

    def _of_assignment(self, use: Callable[[Assignment, Tensor], Tensor], value: Value) -> Tensor:
        def function(table: Tensor) -> Tensor:
            result = use(self.joint.assignment(table, len(self.earlier)), table[..., -1])
            return result.expand(table.shape[:-1])[..., None].clone()

        result = self.joint.at_each_point(function, [*self.earlier, value])[..., 0]
        return result.expand(torch.broadcast_shapes(result.shape, self.batch_shape))

    @property
    def mean(self) -> Tensor:
        return self._of_assignment(lambda assignment, _: assignment.mean, 0.0)

    @property
    def variance(self) -> Tensor:
        return self._of_assignment(lambda assignment, _: assignment.variance, 0.0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = torch.randn(self._extended_shape(sample_shape))
        return self._of_assignment(lambda assignment, x: assignment.assign(x), noise).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._of_assignment(lambda assignment, x: assignment.log_prob(x), value)


@pyro.poutine.runtime.effectful(type="determined")
def _determined(conditional: Conditional) -> Tensor:
    return pyro.deterministic(conditional.name, conditional.mean, event_dim=0)


@functools.lru_cache(maxsize=64)
def _initial(equations: Equations, counts: bool) -> Setting:
    """The network's own values, as tensors."""
    setting = final_setting(equations, {})
    setting = in_counts(equations, setting) if counts else setting
    return replace(setting, values={name: tensor(x) for name, x in setting.values.items()})


@functools.lru_cache(maxsize=64)
def _is_countable(equations: Equations) -> bool:
    try:
        _initial(equations, True)
    except SymscmError:
        return False
    return True
