"""What the numerical distributions of a block of species have in common."""

import copy
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from ..arrays import Array, distinct, plain, stack
from ..equations import CLOCK, Equations
from ..errors import SymscmError
from ..numerics.kinetics import Kinetics, stoichiometry
from ..setting import Setting
from .assignments import Assignment, tensor
from .totals import Amounts, dependents


class Solver:
    """The equilibrium of a block with its parents held still, found from its reactions.

    Args:
        equations: The network.
        setting: Its values are tensors that broadcast: parameters, the parents' amounts, and the
            initial amounts of the block's own species.
        species: The block, in the order in which it is drawn.
        counts: Whether whole molecules are wanted. Otherwise only means and variances will be read.
    """

    def __init__(
        self, equations: Equations, setting: Setting, species: Sequence[str], counts: bool
    ) -> None:
        self.equations, self.setting, self.counts = equations, setting, counts
        self.species = tuple(species)
        self.start = {name: setting.values[name] for name in species}
        self.held = {name: self.start[name] for name in species if name in setting.held}
        self.free = [name for name in species if name not in self.held]
        self.drawn = [name for name in self.free if name not in dependents(equations)]

    def conditional(self, name: str, amounts: Mapping[str, Tensor]) -> Assignment:
        """The assignment of one of ``drawn``, given the amounts of those before it."""
        raise NotImplementedError

    def before(self, name: str, amounts: Mapping[str, Tensor]) -> Amounts:
        """The amounts of the block's species that are drawn before this one."""
        return {other: amounts[other] for other in self.drawn[: self.drawn.index(name)]}

    def check_rates(self, sound: Array) -> None:
        if not sound.all():
            raise SymscmError(
                f"A rate that changes {self.species[0]} is negative or not finite. Correct its "
                "law, or the amounts and parameters that it reads."
            )


@functools.lru_cache(maxsize=4096)
def read_by(equations: Equations, species: tuple[str, ...]) -> list[str]:
    """All outside a block that its reactions read or need."""
    parts = stoichiometry(equations, species)
    needed = [name for reaction in parts.reactions for name in reaction.needs]
    return [s for s in dict.fromkeys([*parts.fixed, *needed]) if s not in (CLOCK, *species)]


class Cases:
    """A block's rate equations for each distinct combination of parents and rates in a batch."""

    def __init__(self, solver: Solver) -> None:
        self.kinetics = Kinetics(solver.equations, solver.setting, solver.species)
        known = [*solver.species, *self.kinetics.parts.fixed]
        self.names = list(dict.fromkeys([*known, *read_by(solver.equations, solver.species)]))
        table = stack([solver.setting.values[name] for name in self.names])
        self.shape, table = table.shape[:-1], table.reshape(-1, table.shape[-1])
        if table.requires_grad:
            self.place = np.arange(len(table))
        else:  # NumPy is quicker on small arrays
            kept, self.place = distinct(*plain(table).T)
            table = plain(table)[kept]
        self.table, self.count = table, len(table)  # as (case, name)

    def at(self, rows: Array, gradient: bool = False) -> Kinetics:
        """The rate equations of some cases; in NumPy, unless a ``gradient`` is wanted."""
        table = (self.table if gradient else plain(self.table))[rows]
        kinetics, size = copy.copy(self.kinetics), len(self.kinetics.species)
        kinetics.start = table[..., :size]
        kinetics.fixed = table[..., size : size + len(kinetics.parts.fixed)]
        return kinetics

    def spread(self, values: Array) -> Tensor:
        """From values as (case,) to one for each member of the batch."""
        return tensor(values)[self.place].reshape(self.shape)
