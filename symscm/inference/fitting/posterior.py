"""The posterior of a fit as a Pyro model, and NUTS on it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from symscm.inference.fitting.likelihood import PRIOR_SD, Likelihood, Optimum
from symscm.runtime.errors import SymscmError
from symscm.runtime.progress import Progress


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logs: torch.Tensor, likelihood: Likelihood) -> torch.Tensor:
        try:
            value, gradient, _ = likelihood.evaluate(logs.detach().numpy())
        except (SymscmError, np.linalg.LinAlgError):  # no equilibrium there
            value, gradient = -1e30, np.zeros(len(logs))
        context.gradient = torch.from_numpy(gradient)
        return torch.tensor(value, dtype=torch.float64)

    @staticmethod
    def backward(context: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None]:
        return outer * context.gradient, None


def pyro_model(likelihood: Likelihood) -> Callable[[], torch.Tensor]:
    def model() -> torch.Tensor:
        logs = pyro.sample(
            "log_values", dist.Normal(torch.from_numpy(likelihood.start), PRIOR_SD).to_event(1)
        )
        pyro.factor("cells", _LogLikelihood.apply(logs, likelihood))
        return logs

    return model


def nuts_draws(
    likelihood: Likelihood, optimum: Optimum, draws: int, random: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Draws of the logarithms, and the number of divergences."""
    centre = torch.from_numpy(optimum.logs)
    root = torch.from_numpy(np.linalg.cholesky(optimum.covariance))
    warmup, progress, steps = max(draws // 3, 30), Progress("Sampling"), itertools.count()
    model = pyro_model(likelihood)

    def potential(state: dict[str, torch.Tensor]) -> torch.Tensor:
        # The curvature at the optimum stands in for a mass matrix that would take long to learn.
        conditioned = pyro.condition(model, {"log_values": centre + root @ state["whitened"]})
        return -pyro.poutine.trace(conditioned).get_trace().log_prob_sum()

    with torch.random.fork_rng():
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
    progress.close()
    divergences = len(chain.diagnostics()["divergences"]["chain 0"])
    return (centre + chain.get_samples()["whitened"] @ root.T).numpy(), divergences
