"""The network as Pyro models. Each returns a dict of amounts by name."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from ..errors import SymscmError, listing
from ..interventions import Do
from ..setting import Setting
from .first_order import tensor
from .network import EQUATIONS, MECHANISMS
from .sites import Count, Normal
from .structure import Amounts, as_method, setting_for, unfold


def model(do: Do | None = None) -> Amounts:
    """The Gaussian SCM, with one differentiable site for each species that has noise of its own.

    It works with pyro.do, pyro.condition, Predictive, SVI, NUTS and ChiRho.
    """
    return _with_sites(setting_for(do), _gaussian_site, continuous=True)


def generative_model(do: Do | None = None) -> Amounts:
    """Each species drawn from its equilibrium law given its parents: Binomial, Poisson and so on."""

    def site(name: str, law: Normal) -> Tensor:
        if isinstance(law, Count):
            return pyro.sample(name, law.distribution())
        return _gaussian_site(name, law)

    return _with_sites(setting_for(do, "quantile"), site)


def structural_model(do: Do | None = None, method: str = "quantile") -> Amounts:
    """The SCM with its noise as the sites: N_X is standard normal, and X is a function of it.

    With the quantile method X = F^-1(Phi(N_X)). To condition on amounts, use ``abduct``.
    """

    def site(name: str, law: Normal) -> Tensor:
        noise = pyro.sample(noise_site(name), dist.Normal(tensor(0), tensor(1)))
        amount = as_method(law, method).assign(noise)
        return _computed_site(name, amount, "Use abduct(), or condition model()")

    return _with_sites(setting_for(do, method), site)


def noise_site(name: str) -> str:
    site = f"N_{name}"
    while site in EQUATIONS.values or site in EQUATIONS.outputs:
        site = f"N{site}"
    return site


class Watch(Messenger):
    """Notices whether pyro.do or ChiRho's do has replaced a site's value."""

    intervened = False

    def _pyro_post_sample(self, message: Any) -> None:
        self.intervened |= (
            message["stop"] and message["is_observed"] and message["name"].endswith("__CF")
        )

    def _pyro_intervene(self, message: Any) -> None:
        self.intervened = True
        self._pyro_observe(message)

    def _pyro_observe(self, message: Any) -> None:
        # ChiRho writes the user's tensors into ours, and cannot mix precisions.
        message["args"] = tuple(x.double() if isinstance(x, Tensor) else x for x in message["args"])


class Structural(dist.TransformedDistribution):
    """mean + sd * noise. ChiRho recovers the noise of a transformed site, and shares it."""

    def __init__(self, mean: Tensor, sd: Tensor) -> None:
        self.location, self.spread = torch.broadcast_tensors(mean, sd)
        noise = dist.Normal(torch.zeros_like(self.location), 1.0)
        super().__init__(noise, [dist.transforms.AffineTransform(self.location, self.spread)])

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Structural":
        return Structural(self.location.expand(batch_shape), self.spread)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = [*sample_shape, *self.batch_shape]
        # ChiRho would give a site that is not observed fresh noise in each world.
        indexed = sys.modules.get("chirho.indexed.ops")
        for world in indexed.get_index_plates().values() if indexed else ():
            if -world.dim <= len(self.batch_shape):
                shape[world.dim] = 1
        return self.location + self.spread * torch.randn(shape, dtype=torch.float64)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape).detach()


def _gaussian_site(name: str, law: Normal) -> Tensor:
    sd = law.sd
    if not sd.any():
        return _computed_site(name, law.mean, "It has no noise with these rates: change those")
    return pyro.sample(name, Structural(law.mean, sd.clamp(min=1e-9 * sd.max().item())))


def _computed_site(name: str, amount: Tensor, remedy: str) -> Tensor:
    """A site that can be intervened on, but has no density to condition on."""
    with Watch() as watch:
        noted = pyro.deterministic(name, amount, event_dim=0)
    if not watch.intervened:
        _check_untouched(name, amount, noted, remedy)
    return noted


def _with_sites(
    setting: Setting, site: Callable[[str, Normal], Tensor], continuous: bool = False
) -> Amounts:
    """Every name becomes a site, so that no handler can name a species and be ignored."""
    drawn, least = set(), {}
    blocks: Mapping[str, tuple[str, ...]] = {s: block for block in MECHANISMS for s in block}

    def draw(name: str, law: Normal) -> Tensor:
        drawn.add(name)
        with Watch() as watch:
            amount = tensor(site(name, law))
        if continuous and not watch.intervened:
            # A parent at exactly 0 would leave its child no noise, and a sampler no way out.
            least[name] = 1e-3 * min(law.sd.min().item(), abs(law.mean).min().item())
        block = blocks[name]
        if watch.intervened and len(block) > 1 and (len(block) > 2 or block not in EQUATIONS.pools):
            raise SymscmError(
                f"{name} is solved together with {listing(s for s in block if s != name)}, and a "
                f"handler cannot cut it out. Call the model with do={{{name!r}: amount}}."
            )
        return amount

    def note(name: str, amount: Tensor) -> Tensor:
        if name in drawn:
            return amount
        noted = tensor(pyro.deterministic(name, amount, event_dim=0))
        if name not in blocks and name not in EQUATIONS.outputs:
            return noted  # an input has no parents, so to observe it is to set it
        sources = [s for s in blocks.get(name, ()) if s in drawn]
        remedy = (
            f"Condition or intervene on {listing(sources)}" if sources else "Use do= or abduct()"
        )
        _check_untouched(name, amount, noted, remedy)
        return amount

    return unfold(setting, draw, note, least)


def _check_untouched(name: str, amount: Tensor, noted: Any, remedy: str) -> None:
    if noted is amount:
        return
    if not torch.isclose(tensor(noted), amount, rtol=1e-6, atol=0, equal_nan=True).all():
        raise SymscmError(
            f"{name} is computed from other sites, so setting it would do nothing. {remedy}."
        )
