"""The structural assignments: every mechanism, in causal order."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import (
    NoEquilibriumError,
    SymscmError,
    check_count,
    random_generator,
    unknown_name,
)
from ..interventions import (
    Do,
    Reservoir,
    by_names,
    resolve,
    solve_targets,
    value_of,
    with_value,
)
from ..setting import Setting
from ..whole_molecules import in_counts, scale_advice
from .first_order import tensor
from .network import EQUATIONS, MECHANISMS, TOTALS
from .sites import Normal, Scene

Amounts = dict[str, Tensor]
Draw = Callable[[str, Normal], Tensor]
METHODS = ("quantile", "gaussian")
_LAWS = (*MECHANISMS.values(), *EQUATIONS.outputs.values(), *(r.rate for r in EQUATIONS.reactions))
READ = {name for law in _LAWS for name in EQUATIONS.reads(law)}.union(
    *(reaction.needs for reaction in EQUATIONS.reactions)
)


def setting_for(do: Do | None, method: str = "gaussian", per_cell: bool = False) -> Setting:
    """The numbers under ``do`` as tensors. With ``per_cell``, a vector has one value for each cell."""
    if method not in METHODS:
        raise unknown_name(method, "method", METHODS)
    actions = solve_targets(EQUATIONS, do)
    for name, action in actions.items():
        if isinstance(action, Reservoir):
            raise SymscmError(
                f"A Reservoir of {name} changes which laws hold. Generate the code of "
                f"network.with_reservoirs({{{name!r}: amount}}), or ask through symscm."
            )
        value = value_of(action)
        if value.ndim if isinstance(value, Tensor) else np.ndim(value):
            values = tensor(value).reshape(-1, 1) if per_cell else tensor(value)
            actions[name] = with_value(action, values)
    setting = _as_tensors(resolve(EQUATIONS, actions))
    if method == "quantile":
        setting = in_counts(EQUATIONS, setting)
    return setting


def _as_tensors(setting: Setting) -> Setting:
    return replace(setting, values={name: tensor(value) for name, value in setting.values.items()})


def as_method(law: Normal, method: str) -> Normal:
    """The quantile method keeps each law; the Gaussian one keeps its mean and variance."""
    return law if method == "quantile" else Normal(law.mean, law.variance)


def unfold(
    setting: Setting,
    draw: Draw,
    note: Callable[[str, Tensor], Tensor] = lambda name, amount: amount,
    least: Mapping[str, float] | None = None,
) -> Amounts:
    """Run the mechanisms, parents first. ``note`` sees every amount.

    A Gaussian amount can be negative and a rate cannot, so children read at least ``least``, or 0.
    """
    values = dict(setting.values)
    amounts = {name: note(name, values[name]) for name in EQUATIONS.inputs}
    values |= amounts
    values |= {name: tensor(EQUATIONS.apply(law, values)) for name, law in TOTALS.items()}
    current = replace(setting, values=values)
    for species, mechanism in MECHANISMS.items():
        scene = Scene(EQUATIONS, current, species, draw)
        try:
            own = EQUATIONS.apply(mechanism, values).unfold(scene) if scene.free else scene.start
        except NoEquilibriumError as refusal:
            raise _with_advice(refusal, setting) from None
        for name in species:
            amounts[name] = note(name, own[name])
        for name in READ.intersection(species):
            values[name] = amounts[name].clamp(min=least.get(name, 0) if least else 0)
    everything = EQUATIONS.with_outputs({}, values)
    outputs = {name: note(name, tensor(everything[name])) for name in EQUATIONS.outputs}
    return {name: amounts[name] for name in EQUATIONS.species} | outputs


def _with_advice(refusal: NoEquilibriumError, setting: Setting) -> NoEquilibriumError:
    for name in EQUATIONS.changing:
        if ((setting.values[name] > 0) & (setting.values[name] < 1)).any():
            return NoEquilibriumError(
                f"{refusal} Its parents may have been drawn far out, since {name} starts below one "
                f"molecule: {scale_advice(EQUATIONS, setting)}."
            )
    return refusal


def _expected(setting: Setting) -> Amounts:
    return unfold(setting, lambda name, law: law.mean)


def means(do: Do | None = None) -> Amounts:
    """Each species' mean, given its parents at theirs. It is differentiable in ``do``."""
    return _expected(setting_for(do))


def assign(noise: Mapping[str, Any], do: Do | None = None, method: str = "quantile") -> Amounts:
    """The structural assignments: amounts from standard normal noise, keyed by species."""
    given = by_names(noise)
    for name in given.keys() - set(EQUATIONS.species):
        raise unknown_name(name, "species", EQUATIONS.species)

    def draw(name: str, law: Normal) -> Tensor:
        if name not in given or not tensor(given[name]).isfinite().all():
            raise SymscmError(
                f"The noise of {name} is missing or not finite. Give 0 for its median."
            )
        return as_method(law, method).assign(tensor(given[name]))

    return unfold(setting_for(do, method), draw)


def generator_for(seed: Any) -> np.random.Generator:
    """Without a seed it follows torch's, so pyro.set_rng_seed reaches it."""
    return random_generator(torch.randint(2**62, ()).item() if seed is None else seed)


def sample(draws: int, do: Do | None = None, method: str = "quantile", seed: Any = None) -> Amounts:
    """Independent cells at equilibrium."""
    check_count("draws", draws)
    random = generator_for(seed)

    def draw(name: str, law: Normal) -> Tensor:
        return as_method(law, method).assign(torch.from_numpy(random.standard_normal(draws)))

    amounts = unfold(setting_for(do, method), draw)
    return {name: amount.expand(draws) for name, amount in amounts.items()}
