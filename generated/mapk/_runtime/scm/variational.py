"""Abduction by stochastic variational inference, as in the paper."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ..errors import SymscmError
from ..observations import Observations
from ..variation import free_factors
from .assignments import Assignment, tensor
from .evaluation import evaluate
from .mechanisms import Intervened
from .noise import noise_site
from .particles import RELAXATION
from .totals import Amounts

FIRST_STEP, LAST_STEP = 0.1, 0.002  # Adam's, in standard deviations of the noise


def fitted_noise(
    scm: Intervened, seen: Observations, draws: int, steps: int, random: np.random.Generator
) -> Amounts:
    """Draws as (cell, draw), with each exact observation relaxed to a narrow Normal."""
    if scm.counts:
        raise SymscmError("SVI needs gradients, which counts do not have. Use method='gaussian'.")
    if free_factors(scm.equations, scm.actions):
        raise SymscmError(
            "SVI fits independent noise, and a reading ties a cell's factors to its reaction noise. "
            "Use inference='importance'."
        )
    if scm.requires_grad and torch.is_grad_enabled():
        raise SymscmError(
            "What SVI finds has no gradient in the rates. Use inference='importance'."
        )
    sites = {}

    def relaxed() -> None:
        def draw(name: str, assignment: Assignment) -> Tensor:
            sites[name] = noise_site(scm.equations, name)
            return assignment.assign(pyro.sample(sites[name], dist.Normal(tensor(0), 1.0)))

        with pyro.plate(noise_site(scm.equations, "cells of the batch"), seen.cells, dim=-2):
            amounts = evaluate(scm, draw)
            for name, values in seen.values.items():
                value = tensor(values)[:, None]
                reading = dist.Normal(amounts[name], seen.noise[name] or RELAXATION)
                pyro.sample(name, reading.mask(~value.isnan()), obs=value.nan_to_num())

    with torch.random.fork_rng(), pyro.get_param_store().scope(), pyro.poutine.block():
        torch.manual_seed(random.integers(2**62).item())
        guide = pyro.infer.autoguide.AutoNormal(
            relaxed, init_loc_fn=pyro.infer.autoguide.init_to_mean
        )
        optimiser = pyro.optim.ClippedAdam(
            {"lr": FIRST_STEP, "lrd": (LAST_STEP / FIRST_STEP) ** (1 / steps)}
        )
        svi = pyro.infer.SVI(relaxed, guide, optimiser, pyro.infer.Trace_ELBO())
        for _ in range(steps):
            svi.step()
        with (
            torch.no_grad(),
            pyro.plate(noise_site(scm.equations, "draws of a cell"), draws, dim=-1),
        ):
            fitted = guide()
    return {name: fitted[site] for name, site in sites.items()}
