"""Counterfactuals in three steps: abduct the noise, intervene, and predict."""

import functools
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from symscm.runtime.arrays import plain
from symscm.runtime.errors import SymscmError, check_count, listing, unknown_name
from symscm.runtime.interventions import Do, Setting, merged
from symscm.runtime.observations import (
    Noise,
    Observations,
    completed,
    impossible,
    read_observations,
)
from symscm.runtime.scm.first_order import tensor
from symscm.runtime.scm.models import noise_site
from symscm.runtime.scm.network import EQUATIONS
from symscm.runtime.scm.sites import Count, Normal
from symscm.runtime.scm.structure import Amounts, as_method, generator_for, setting_for, unfold

MOST_PARTICLES = 4_000_000  # over all cells of one call
PILOT_PARTICLES = 100
LEAST_EFFECTIVE_SIZE = 10
SVI_STEPS = 1000
RELAXATION = 0.5  # the error, in molecules, that stands in for an exact match where none can occur


@dataclass(frozen=True)
class Abduction:
    """Draws given the observation, each as (cell, draw)."""

    noise: Amounts
    factual: Amounts
    effective_size: Tensor  # of the importance sample, for each cell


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
    abduction = abduct(
        observed, draws, method, random, noise=noise, given=given, inference=inference
    )
    return predict(abduction, merged(given, do), method, random)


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
        fitted = _fit_noise(setting, seen, method, draws, steps, random)
        sampler = _Sampler(setting, seen, method, random, draws, fitted)
        return sampler.result(torch.full((seen.cells,), math.nan))
    sample = functools.partial(_Sampler, setting, seen, method, random, unused=unused)
    sampler = sample(draws)
    # A single particle cannot show whether its weight depends on what was drawn.
    probe = sample(2) if draws == 1 and sampler.has_drawn else sampler
    if probe.log_weight.shape[1] == 1 and probe.log_weight.sum().isfinite():
        return sampler.result(tensor(draws).expand(seen.cells))
    pilot = sampler if draws >= PILOT_PARTICLES else sample(PILOT_PARTICLES)
    efficiency = max(pilot.effective_size().min().item(), 0.5) / pilot.shape[1]
    most = min(200 * max(draws, 1000), MOST_PARTICLES / seen.cells)
    return sample(int(max(draws, min(1.5 * pilot.shape[1] / efficiency, most)))).resampled(draws)


class _Sampler:
    """One pass through the mechanisms. Observed sites are abducted, and the others drawn."""

    def __init__(
        self,
        setting: Setting,
        seen: Observations,
        method: str,
        random: np.random.Generator,
        particles: int,
        fitted: Amounts | None = None,
        unused: Container[str] = (),
    ) -> None:
        self.seen, self.method, self.random, self.fitted = seen, method, random, fitted
        self.shape, self.unused, self.has_drawn = (seen.cells, particles), unused, False
        self.noise: Amounts = {}
        self.log_weight = torch.zeros(1, 1, dtype=torch.float64)
        self.ruled_out: dict[str, np.ndarray] = {}
        self.values = {name: torch.from_numpy(v)[:, None] for name, v in seen.values.items()}
        self.missing = {name: v.isnan() for name, v in self.values.items() if v.sum().isnan()}
        self.amounts = unfold(setting, self._draw)
        for name in seen.values:
            if seen.noise[name] or name not in self.noise:
                self._weigh(name, self._fit_of(name))

    def _prior(self, name: str) -> Tensor:
        self.has_drawn = True
        if self.fitted is not None:
            return self.fitted[name]
        return torch.from_numpy(self.random.standard_normal(self.shape))

    def _weigh(self, name: str, log_likelihood: Tensor) -> None:
        log_likelihood = log_likelihood.detach()
        if name in self.missing:
            log_likelihood = torch.where(self.missing[name], 0.0, log_likelihood)
        if log_likelihood.min() == -math.inf:
            self.ruled_out[name] = plain(log_likelihood.isneginf().all(-1))
        self.log_weight = self.log_weight + log_likelihood

    def _draw(self, name: str, law: Normal) -> Tensor:
        law = as_method(law, self.method)
        if name not in self.seen.values:
            self.noise[name] = self._prior(name)
            return law.assign(self.noise[name])
        value, error, complete = self.values[name], self.seen.noise[name], name not in self.missing
        missing = torch.tensor(False) if complete else self.missing[name]
        value = value if complete else value.nan_to_num()
        if error:
            self.noise[name] = (
                self._prior(name) if self.fitted else self._towards(name, law, value, missing)
            )
            return law.assign(self.noise[name])
        if isinstance(law, Count) and value.frac().any():
            cause = f"{name} is a count, and this is no whole number"
            raise impossible(plain(value[:, 0].frac() != 0), cause)
        if complete and isinstance(law, Count):
            prior = tensor(0).expand(() if name in self.unused else self.shape)  # for its shape
        else:
            prior = tensor(0) if complete and law.always_varies else self._prior(name)
        self.noise[name], log_likelihood = law.abduct(value, prior, self.random)
        self._weigh(name, log_likelihood)
        if complete:
            return value
        self.noise[name] = torch.where(missing, prior, self.noise[name])
        return torch.where(missing, law.assign(prior), value)

    def _towards(self, name: str, law: Normal, value: Tensor, missing: Tensor) -> Tensor:
        """Propose noise near what a noisy reading suggests, so that few draws are wasted."""
        sd = torch.where(missing, 0.0, law.sd).detach()
        variance = self.seen.noise[name] ** 2 + (0.5 if isinstance(law, Count) else 0)
        centre = sd * (value - law.mean.detach()) / (sd**2 + variance)
        width = (variance / (sd**2 + variance)).sqrt()
        standard = self._prior(name)
        noise = centre + width * standard
        self._weigh(name, (standard**2 - noise**2) / 2 + width.log())
        return noise

    def _fit_of(self, name: str) -> Tensor:
        """The log-likelihood of a noisy reading, or of a reading of something without noise."""
        value, error = self.values[name], self.seen.noise[name]
        gap = (self.amounts[name] - value).abs()
        if error:
            return -((gap / error) ** 2) / 2
        # An output has its own unit, so its window is a twentieth of its spread.
        window: Any = RELAXATION
        if name in EQUATIONS.outputs:
            window = self.amounts[name].expand(self.shape).std(-1, correction=0)[:, None] / 20
        return torch.where(gap <= window + 1e-7 * value.abs(), 0.0, -torch.inf)

    def effective_size(self) -> Tensor:
        weights = self.log_weight.expand(self.shape).softmax(-1)
        return (1 / (weights**2).sum(-1)).nan_to_num()

    def result(self, effective_size: Tensor, chosen: Tensor | None = None) -> Abduction:
        def take(values: Amounts) -> Amounts:
            whole = {name: value.expand(self.shape) for name, value in values.items()}
            return whole if chosen is None else {k: v.gather(1, chosen) for k, v in whole.items()}

        return Abduction(take(self.noise), take(self.amounts), effective_size)

    def resampled(self, draws: int) -> Abduction:
        size = self.effective_size()
        for name, cells in self.ruled_out.items():
            if cells.any():
                raise impossible(
                    cells, f"the model never gives {name} that amount, given its parents"
                )
        if (size < LEAST_EFFECTIVE_SIZE).any():
            raise SymscmError(
                f"Too few draws fit cell {listing(np.flatnonzero(size < LEAST_EFFECTIVE_SIZE), 5)}: "
                f"the effective sample size is {size.min():.1f}. Observe more of the parents, give "
                "noise=, or use inference='svi' or method='lna'."
            )
        edges = self.log_weight.expand(self.shape).softmax(-1).cumsum(-1)
        places = (self.random.permutation(draws) + self.random.random((self.seen.cells, 1))) / draws
        return self.result(size, torch.searchsorted(edges, tensor(places) * edges[:, -1:]))


def _fit_noise(
    setting: Setting,
    seen: Observations,
    method: str,
    draws: int,
    steps: int,
    random: np.random.Generator,
) -> Amounts:
    """Stochastic variational inference, with each exact observation relaxed to a narrow Normal."""
    if method != "gaussian":
        raise SymscmError("SVI needs gradients, which counts do not have. Use method='gaussian'.")
    sites = {}

    def relaxed() -> None:
        def draw(name: str, law: Normal) -> Tensor:
            sites[name] = noise_site(name)
            return as_method(law, method).assign(
                pyro.sample(sites[name], dist.Normal(tensor(0), 1.0))
            )

        with pyro.plate(noise_site("cells of the batch"), seen.cells, dim=-2):
            amounts = unfold(setting, draw)
            for name, values in seen.values.items():
                value = tensor(values)[:, None]
                reading = dist.Normal(amounts[name], seen.noise[name] or RELAXATION)
                pyro.sample(name, reading.mask(~value.isnan()), obs=value.nan_to_num())

    with torch.random.fork_rng(), pyro.get_param_store().scope(), pyro.poutine.block():
        torch.manual_seed(random.integers(2**62).item())
        guide = pyro.infer.autoguide.AutoNormal(
            relaxed, init_loc_fn=pyro.infer.autoguide.init_to_mean
        )
        optimiser = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.02 ** (1 / steps)})
        svi = pyro.infer.SVI(relaxed, guide, optimiser, pyro.infer.Trace_ELBO())
        for _ in range(steps):
            svi.step()
        with torch.no_grad(), pyro.plate(noise_site("draws of a cell"), draws, dim=-1):
            fitted = guide()
    return {name: fitted[site] for name, site in sites.items()}
