"""The SCM as Pyro models. Each returns a dict of amounts by name."""

from collections.abc import Callable, Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.ops.integrator import register_exception_handler
from torch import Tensor

from ..errors import SymscmError, listing
from .assignments import Affine, Assignment, tensor
from .evaluation import evaluate
from .included.handlers import handled_names
from .mechanisms import Intervened
from .noise import noise_site
from .parallel_worlds import FactualDistribution, SharedNoise, SiteWatch, world_dimensions
from .totals import Amounts

# Of a parent's spread. At exactly 0 it would leave its child no noise, and a sampler no way out.
LEAST_PARENT = 1e-3
SAME_AMOUNT = 1e-6  # relative; float32 data agree with their float64 source to this

# NUTS tries rates that overflow or have no equilibrium. Such a step is rejected, like any other
# whose density is not finite.
register_exception_handler(__name__, lambda error: isinstance(error, SymscmError), False)

Site = Callable[[str, Assignment], tuple[Tensor, bool]]  # its value, and whether a handler set it


def amounts_as_sites(scm: Intervened) -> Amounts:
    """Each species drawn from its distribution, or from a Normal with its mean and variance."""
    return _with_sites(scm, _amount_site)


def noise_as_sites(scm: Intervened) -> Amounts:
    """N_X is standard normal, and X is a function of it."""

    def site(name: str, assignment: Assignment) -> tuple[Tensor, bool]:
        noise = pyro.sample(noise_site(scm.equations, name), dist.Normal(tensor(0), tensor(1)))
        amount = assignment.assign(noise)
        with SiteWatch() as watch:
            noted = pyro.deterministic(name, amount, event_dim=0)
        if not watch.intervened:
            _check_untouched(name, amount, noted, "Use abduct(), or condition model()")
        return noted, watch.intervened

    return _with_sites(scm, site)


def _amount_site(name: str, assignment: Assignment) -> tuple[Tensor, bool]:
    distribution, shared, certain = assignment.distribution(), None, None
    if dimensions := world_dimensions(distribution.batch_shape):
        shared = SharedNoise(assignment, dimensions)
        distribution = FactualDistribution(shared)
    elif isinstance(assignment, Affine) and not assignment.sd.any():
        # A sampler has nothing to explore here, and data can still override this value.
        certain = assignment.mean
    with SiteWatch(shared) as watch:
        value = pyro.sample(name, distribution, obs=certain)
    if shared and not watch.intervened:
        value = shared.given(value)
    return value, watch.intervened


def _with_sites(scm: Intervened, site: Site) -> Amounts:
    """Every name becomes a site, so that no handler can name a species and be ignored."""
    mechanisms, equations = scm.mechanisms, scm.equations
    drawn, floors = set(), {}

    def draw(name: str, assignment: Assignment) -> Tensor:
        drawn.add(name)
        amount, intervened = site(name, assignment)
        if intervened:
            _check_can_be_cut(scm, name)
        elif site is _amount_site and not scm.counts and name in mechanisms.parents:
            scale = min(assignment.sd.min(), assignment.mean.abs().min())
            floors[name] = LEAST_PARENT * scale.item()
        return tensor(amount)

    def note(name: str, amount: Tensor) -> Tensor:
        with SiteWatch():
            noted = tensor(pyro.deterministic(name, amount, event_dim=0))
        block = mechanisms.block_of.get(name)
        if block is None and name not in equations.outputs and name not in equations.varied:
            return noted  # an input has no parents, so to observe it is to set it
        sources = [s for s in block.species if s in drawn] if block else []
        remedy = f"Name {listing(sources)} instead" if sources else "Use do= or abduct()"
        _check_untouched(name, amount, noted, remedy)
        return amount

    amounts = evaluate(scm, draw, note, floors)
    # A parameter that `do` sets may come from a site of the caller's.
    ignored = equations.values.keys() - amounts.keys() - scm.actions.keys() - drawn
    for named, _ in handled_names():
        if wrong := listing(sorted(name for name in ignored if name in named)):
            raise SymscmError(f"{wrong} is no site, so a handler cannot set it. Pass it in do=.")
    return amounts


def _check_can_be_cut(scm: Intervened, name: str) -> None:
    """A site is a mechanism only where nothing is drawn jointly with it."""
    block = scm.mechanisms.block_of.get(name)
    if block and len(block.species) > 1 and not _is_switch(scm, block.species):
        raise SymscmError(
            f"{name} is solved together with {listing(s for s in block.species if s != name)}, and a "
            f"handler cannot cut it out. Call the model with do={{{name!r}: amount}}."
        )


def _is_switch(scm: Intervened, species: Sequence[str]) -> bool:
    return len(species) == 2 and any(set(pool) == set(species) for pool in scm.equations.pools)


def _check_untouched(name: str, amount: Tensor, noted: Any, remedy: str) -> None:
    if noted is amount:
        return
    if not torch.isclose(tensor(noted), amount, rtol=SAME_AMOUNT, atol=0, equal_nan=True).all():
        raise SymscmError(
            f"{name} is computed from other sites, so setting it would do nothing. {remedy}."
        )
