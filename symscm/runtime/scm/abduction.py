"""Counterfactuals in three steps: abduct the noise, intervene, and predict."""

import functools
import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import check_count, unknown_name
from ..interventions import Do, both_worlds
from ..observations import (
    Noise,
    Observations,
    completed,
    read_observations,
)
from ..setting import Setting
from .first_order import tensor
from .network import EQUATIONS
from .particles import Abduction, Sampler
from .sites import Normal
from .structure import Amounts, as_method, generator_for, setting_for, unfold
from .variational import fitted_noise

MOST_PARTICLES = 4_000_000  # over all cells of one call
PILOT_PARTICLES = 100
SVI_STEPS = 1000


class Counterfactual(dict):
    """Counterfactual amounts by name, each as (cell, draw), and the abduction that they rest on."""

    def __init__(self, amounts: Amounts, abduction: Abduction) -> None:
        super().__init__(amounts)
        self.factual, self.effective_size = abduction.factual, abduction.effective_size


def counterfactual(
    observed: Mapping[Any, Any],
    do: Do | None,
    draws: int = 1000,
    method: str = "quantile",
    seed: Any = None,
    *,
    noise: Noise = 0.0,
    given: Do | None = None,
    inference: str = "importance",
) -> Counterfactual:
    """What the observed cells would have been under ``do``. The other arguments are ``abduct``'s."""
    random = generator_for(seed)
    given, do = both_worlds(EQUATIONS, given, do)
    abduction = abduct(
        observed, draws, method, random, noise=noise, given=given, inference=inference
    )
    return predict(abduction, do, method, random)


def predict(
    abduction: Abduction, do: Do | None, method: str = "quantile", seed: Any = None
) -> Counterfactual:
    """Run the abducted noise through the mechanisms under ``do``."""
    setting = setting_for(do, method, per_cell=True)
    return outcome_of(setting, abduction, method, generator_for(seed))


def outcome_of(
    setting: Setting,
    abduction: Abduction,
    method: str,
    random: np.random.Generator,
    unmoved: Container[str] = (),
) -> Counterfactual:
    """``predict``, once its arguments are checked. The ``unmoved`` keep their factual amounts."""
    shape = next(iter(abduction.factual.values())).shape

    def draw(name: str, law: Normal) -> Tensor:
        if name in unmoved:
            return _once(abduction.factual[name])
        if name not in abduction.noise:  # it was held, so its noise left no trace
            return as_method(law, method).assign(torch.from_numpy(random.standard_normal(shape)))
        return as_method(law, method).assign(_once(abduction.noise[name]))

    amounts = unfold(setting, draw)
    whole = np.broadcast_shapes(shape, *{amount.shape for amount in amounts.values()})
    return Counterfactual({name: x.expand(whole) for name, x in amounts.items()}, abduction)


def _once(draws: Tensor) -> Tensor:
    """A single draw, where all are the same."""
    return draws if draws.stride(-1) else draws[..., :1]


def abduct(
    observed: Mapping[Any, Any],
    draws: int = 1000,
    method: str = "quantile",
    seed: Any = None,
    *,
    noise: Noise = 0.0,
    given: Do | None = None,
    inference: str = "importance",
    steps: int = SVI_STEPS,
) -> Abduction:
    """The noise of observed cells.

    Args:
        observed: For each name an amount, or one for each cell; NaN is a missing value.
        draws: How many draws for each cell.
        method: "quantile" is the inverse-CDF SCM, and "gaussian" its Gaussian approximation.
        seed: A whole number or a NumPy Generator.
        noise: The standard deviation of measurement, for all names or by name.
        given: The intervention under which the cells were observed.
        inference: "importance" is exact for complete, exact observations, and otherwise samples.
            "svi" fits independent Normals to the noise of the Gaussian SCM, in ``steps`` steps.
    """
    check_count("draws", draws)
    setting = setting_for(given, method, per_cell=True)
    seen = completed(EQUATIONS, setting, read_observations(EQUATIONS.readable, observed, noise))
    return noise_of(setting, seen, draws, method, generator_for(seed), inference, steps)


def noise_of(
    setting: Setting,
    seen: Observations,
    draws: int,
    method: str,
    random: np.random.Generator,
    inference: str,
    steps: int = SVI_STEPS,
    unused: Container[str] = (),
) -> Abduction:
    """``abduct``, once its arguments are checked. One draw does for noise that will be ``unused``."""
    if inference not in ("importance", "svi"):
        raise unknown_name(inference, "inference", ("importance", "svi"))
    if inference == "svi":
        fitted = fitted_noise(setting, seen, method, draws, steps, random)
        sampler = Sampler(setting, seen, method, random, draws, fitted)
        return sampler.result(torch.full((seen.cells,), math.nan))
    sample = functools.partial(Sampler, setting, seen, method, random, unused=unused)
    sampler = sample(draws)
    # A single particle cannot show whether its weight depends on what was drawn.
    probe = sample(2) if draws == 1 and sampler.has_drawn else sampler
    if probe.log_weight.shape[1] == 1 and probe.log_weight.sum().isfinite():
        return sampler.result(tensor(draws).expand(seen.cells))
    pilot = sampler if draws >= PILOT_PARTICLES else sample(PILOT_PARTICLES)
    efficiency = max(pilot.effective_size().min().item(), 0.5) / pilot.shape[1]
    most = min(200 * max(draws, 1000), MOST_PARTICLES / seen.cells)
    return sample(int(max(draws, min(1.5 * pilot.shape[1] / efficiency, most)))).resampled(draws)
