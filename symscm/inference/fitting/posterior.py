"""The posterior of a fit as a Pyro model, and NUTS on it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from symscm.inference.likelihood import NO_LAW, Likelihood, Optimum
from symscm.inference.priors import Normal
from symscm.inference.unknowns import Unknowns
from symscm.runtime.progress import Progress

EXCLUDED = -1e30  # the log-likelihood where there is no equilibrium; NUTS needs it finite


def _base(unknowns: Unknowns) -> list[Normal]:
    """The prior of the latent site: each Normal prior itself, and a Normal like any other."""
    return [
        prior if isinstance(prior, Normal) else Normal(float(prior.quantile(0.5)), prior.sd)
        for prior in unknowns.priors
    ]


def _beyond_base(likelihood: Likelihood, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-likelihood, with what the priors differ by from the base; and its gradient."""
    unknowns = likelihood.unknowns
    pairs = zip(unknowns.all, point, strict=True)
    if not all(each.bounds[0] <= each.scaling.value(x) <= each.bounds[1] for each, x in pairs):
        return EXCLUDED, np.zeros(len(point))
    try:
        value, gradient, _ = likelihood.evaluate(point)
    except NO_LAW:
        return EXCLUDED, np.zeros(len(point))
    for at, (prior, base) in enumerate(zip(unknowns.priors, _base(unknowns), strict=True)):
        own, taken = prior.log_density(point[at]), base.log_density(point[at])
        value += own.value - taken.value
        gradient[at] += own.slope - taken.slope
    return value, gradient


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, point: torch.Tensor, likelihood: Likelihood) -> torch.Tensor:
        value, gradient = _beyond_base(likelihood, point.detach().numpy())
        context.gradient = torch.from_numpy(gradient)
        return torch.tensor(value, dtype=torch.float64)

    @staticmethod
    def backward(context: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None]:
        return outer * context.gradient, None


def pyro_model(likelihood: Likelihood) -> Callable[[], torch.Tensor]:
    """Its one latent site has each unknown's coordinate, which for most is the logarithm."""

    base = _base(likelihood.unknowns)
    mean, sd = torch.tensor([(each.mean, each.sd) for each in base], dtype=torch.float64).T

    def model() -> torch.Tensor:
        point = pyro.sample("log_values", dist.Normal(mean, sd).to_event(1))
        pyro.factor("cells", _LogLikelihood.apply(point, likelihood))
        return point

    return model


def nuts_draws(
    likelihood: Likelihood, optimum: Optimum, draws: int, random: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Points as (draw, unknown), and the number of divergences."""
    centre = torch.from_numpy(optimum.point)
    root = torch.from_numpy(np.linalg.cholesky(optimum.covariance))
    warmup, steps = max(draws // 3, 30), itertools.count()
    model = pyro_model(likelihood)

    def potential(state: dict[str, torch.Tensor]) -> torch.Tensor:
        # The curvature at the optimum stands in for a mass matrix that would take long to learn.
        conditioned = pyro.condition(model, {"log_values": centre + root @ state["whitened"]})
        return -pyro.poutine.trace(conditioned).get_trace().log_prob_sum()

    with torch.random.fork_rng(), Progress("Sampling") as progress:
        torch.manual_seed(random.integers(2**62).item())
        kernel = pyro.infer.NUTS(
            potential_fn=potential, step_size=0.3, adapt_mass_matrix=False, max_tree_depth=6
        )
        start = {"whitened": torch.zeros_like(centre)}
        chain = pyro.infer.MCMC(
            kernel,
            draws,
            warmup,
            initial_params=start,
            hook_fn=lambda *_: progress.show(next(steps) / (warmup + draws)),
            disable_progbar=True,
        )
        chain.run()
    divergences = len(chain.diagnostics()["divergences"]["chain 0"])
    return (centre + chain.get_samples()["whitened"] @ root.T).numpy(), divergences
