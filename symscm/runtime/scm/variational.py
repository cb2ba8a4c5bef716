"""Abduction by stochastic variational inference, as in the paper."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ..errors import SymscmError
from ..observations import (
    Observations,
)
from ..setting import Setting
from .first_order import tensor
from .models import noise_site
from .particles import RELAXATION
from .sites import Normal
from .structure import Amounts, as_method, unfold


def fitted_noise(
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
            noise = pyro.sample(sites[name], dist.Normal(tensor(0), 1.0))
            return as_method(law, method).assign(noise)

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
