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
from symscm.inference.unknowns import PRIOR_SD
from symscm.runtime.progress import Progress

EXCLUDED = -1e30  # the log-likelihood where there is no equilibrium; NUTS needs it finite


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, point: torch.Tensor, likelihood: Likelihood) -> torch.Tensor:
        try:
            value, gradient, _ = likelihood.evaluate(point.detach().numpy())
        except NO_LAW:
            value, gradient = EXCLUDED, np.zeros(len(point))
        context.gradient = torch.from_numpy(gradient)
        return torch.tensor(value, dtype=torch.float64)

    @staticmethod
    def backward(context: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None]:
        return outer * context.gradient, None


def pyro_model(likelihood: Likelihood) -> Callable[[], torch.Tensor]:
    """Its one latent site has each unknown's coordinate, which for most is the logarithm."""

    def model() -> torch.Tensor:
        point = pyro.sample(
            "log_values",
            dist.Normal(torch.from_numpy(likelihood.unknowns.prior_mean), PRIOR_SD).to_event(1),
        )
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
