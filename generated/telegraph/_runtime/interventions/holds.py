"""What holding a species does to the totals that it is part of."""

from collections.abc import Mapping, Sequence

from ..arrays import Array, floats, floor, maximum, plain, where
from ..equations import Equations
from ..errors import SymscmError, listing
from ..setting import Setting


def with_holds(
    equations: Equations, values: dict[str, Array], held: dict[str, Array], supplied: set[str]
) -> Setting:
    """The setting in which ``held`` species stay at the given amounts and ``supplied`` ones at theirs."""
    frozen, pushed = {*held, *supplied}, set()
    for weights in equations.conserved:
        inside = [name for name in weights if name in held]
        if inside and supplied.isdisjoint(weights):
            name = inside[0]
            raise SymscmError(
                f"{name} is conserved with {listing(s for s in weights if s != name)}, so holding "
                "it has no single meaning. Use Target(x, via=rate) to reach x by changing a rate, "
                "Initial(x) to start from x, or Reservoir(x) to supply it from outside."
            )
    for pool in equations.pools:
        inside = [name for name in pool if name in held]
        if inside and supplied.isdisjoint(pool):
            others = [name for name in pool if name not in held]
            total = sum(values[name] for name in pool)
            rest = _difference(total, sum(held[name] for name in inside))
            slack = 1e-9 * plain(total)
            if (plain(rest) < -slack).any() or (not others and (plain(rest) > slack).any()):
                raise SymscmError(
                    f"do holds {listing(inside)} {'above' if others else 'away from'} the total of "
                    f"{listing(pool)}, {plain(total).min():g}. Change the total with Initial."
                )
            values |= _share(maximum(rest, 0), others, values)
            if len(others) > 1:
                pushed.update(inside)
            else:
                frozen.update(others)
    return Setting(values | held, frozenset(frozen), frozenset(pushed), frozenset(supplied))


def _difference(first: Array, second: Array) -> Array:
    return floats(first, second) - floats(second, first)


def _share(amount: Array, names: Sequence[str], values: Mapping[str, Array]) -> dict[str, Array]:
    """Deal an amount out in proportion to the present ones, in whole molecules if it is whole."""
    shares = {}
    present = sum(values[name] for name in names)
    for name in names[:-1]:
        share = floats(values[name], amount) * (
            amount / floats(where(present > 0, present, 1), amount)
        )
        shares[name] = where(amount == floor(amount), floor(share), share)
    return shares | {name: amount - sum(shares.values()) for name in names[-1:]}
