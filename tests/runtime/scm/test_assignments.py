"""Structural assignments against SciPy and mpmath."""

import itertools

import mpmath
import numpy as np
import pyro
import pytest
import torch
from hypothesis import given, strategies as st
from pyro import distributions as dist
from scipy import special, stats

from symscm.runtime.scm.assignments import tensor
from symscm.runtime.scm.counts import (
    BinomialCount,
    NegativeBinomialCount,
    PoissonCount,
    RoundedNormalCount,
)
from symscm.runtime.scm.distributions import assignment_of
from tests.oracles import assert_follows
from tests.runtime.scm.cascade import tensors


@given(st.sampled_from([1, 7, 100, 10**6, 10**12]), st.floats(1e-9, 1 - 1e-9))
def test_binomial_quantiles_match_scipy(total, chance):
    noise = torch.randn(300, dtype=torch.float64) * 1.5
    counts = BinomialCount(*tensors({"n": total, "p": chance}).values()).assign(noise).numpy()
    low, high = stats.binom.cdf([counts - 1, counts], total, chance)
    assert (
        (low - 1e-7 <= special.ndtr(noise.numpy())) & (special.ndtr(noise.numpy()) <= high + 1e-7)
    ).all()


@pytest.mark.parametrize(
    ("family", "count"),
    list(itertools.product(["binomial", "poisson"], [0, 3, 900, 2999, 6000, 9000])),
)
def test_abduction_is_exact_far_out_in_the_tails(family, count):
    count_tensor, n, p, mean = tensors({"k": count, "n": 9000, "p": 1 / 3, "m": 3000}).values()
    law = BinomialCount(n, p) if family == "binomial" else PoissonCount(mean)
    noise, log_chance = law.abduct(count_tensor, torch.zeros(200), np.random.default_rng(0))
    assert (law.assign(noise) == count).all()
    if family == "binomial":
        exact = (
            mpmath.binomial(9000, count) * mpmath.mpf(2) ** (9000 - count) / mpmath.mpf(3) ** 9000
        )
    else:
        exact = mpmath.exp(-3000) * mpmath.mpf(3000) ** count / mpmath.factorial(count)
    assert log_chance.item() == pytest.approx(float(mpmath.log(exact)), rel=1e-8)


@pytest.mark.parametrize("count", [0, 40, 3000, 20_000])
def test_a_negative_binomial_is_abducted_far_out_in_the_tails(count):
    assignment = NegativeBinomialCount(tensor(3000.5), tensor(0.5))
    noise, log_chance = assignment.abduct(tensor(count), torch.zeros(50), np.random.default_rng(0))
    assert (assignment.assign(noise) == count).all()
    assert log_chance.item() == pytest.approx(stats.nbinom.logpmf(count, 3000.5, 0.5), rel=1e-8)


@pytest.mark.parametrize(
    ("family", "arguments", "reference"),
    [
        (dist.NegativeBinomial, (2.5, 0.8), stats.nbinom(2.5, 0.2)),
        (dist.BetaBinomial, (2, 5, 40), stats.betabinom(40, 2, 5)),
        (dist.Geometric, (0.1,), stats.geom(0.1, loc=-1)),
        (dist.Bernoulli, (0.3,), stats.bernoulli(0.3)),
        (dist.Beta, (0.5, 3), stats.beta(0.5, 3)),
        (dist.LogNormal, (1, 0.5), stats.lognorm(0.5, scale=np.e)),
        (dist.Gamma, (0.7, 2), stats.gamma(0.7, scale=0.5)),
        (dist.StudentT, (4, 50, 2), stats.t(4, 50, 2)),
    ],
)
def test_any_distribution_is_its_quantile_function_and_can_be_abducted(
    family, arguments, reference
):
    with pyro.validation_enabled(False):
        assignment = assignment_of("X", family(*map(tensor, arguments)))
        noise = torch.linspace(-4, 4, 41, dtype=torch.float64) + 0.01
        values = assignment.assign(noise)
        found, log_chance = assignment.abduct(values, torch.zeros(41), np.random.default_rng(0))
        assert assignment.assign(found).numpy() == pytest.approx(values.numpy(), rel=1e-6)
    assert values.numpy() == pytest.approx(reference.ppf(special.ndtr(noise.numpy())), rel=1e-3)
    density = reference.logpmf if hasattr(reference, "pmf") else reference.logpdf
    assert log_chance.numpy() == pytest.approx(density(values.numpy()))


def test_a_rounded_normal_stays_within_its_limits_and_has_its_own_density():
    assignment = RoundedNormalCount(*map(tensor, (1.2, 4.0, 0, 5)))
    chances = assignment.log_prob(torch.arange(-1.0, 7.0)).exp().numpy()
    assert chances[[0, -1]].tolist() == [0, 0] and chances.sum() == pytest.approx(1)
    draws = assignment.assign(torch.randn(5000, dtype=torch.float64))
    assert_follows(draws, dict(enumerate(chances[1:])))
