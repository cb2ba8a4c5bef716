"""Mediation in time and with variation, against closed forms and the master equation."""

import math

import numpy as np
import pytest
from scipy import stats

import symscm
from symscm import Area, Scale, Schedule, SymscmError
from symscm.runtime.variation import log_sd

# b makes Y directly, and through Z.
FORK = "=> Z; b; Z => ; Z; => Y; b + 2*Z; Y => ; Y; Z = 0; Y = 0; b = {}"
DIRECT, INDIRECT = 1 - math.exp(-1), 2 - 4 * math.exp(-1)  # on Y, one unit of time after b gains 1


def test_few_molecules_agree_with_the_master_equation(model):
    question = (model(FORK.format(1)), {"b": 3}, "Z", "Y", {"Y": 4}, 6000, 0)
    runs = symscm.mediation(*question, time=1, start=1, read=[2])
    assert runs.attrs["method"] == "paths"
    assert runs["effect"].tolist()[1:] == pytest.approx([2 * DIRECT, 2 * INDIRECT], abs=0.06)
    assert runs.loc["direct", "high"] == stats.poisson(2 * DIRECT).ppf(0.95)
    solved = symscm.mediation(*question[:4], None, 6000, 0, time=2, start=1, method="master")
    assert runs.to_numpy() == pytest.approx(solved.to_numpy(), abs=0.08)


def test_the_area_under_a_pulse_in_cells_that_differ(model):
    cells = model(FORK.format(1e7)).with_variation({"b": 0.3})
    do, read = {"b": Schedule({2: Scale(2), 3: None})}, np.linspace(0, 20, 201)
    parts = symscm.mediation(cells, do, "Z", Area("Y"), draws=2000, seed=0, read=read) / 1e7
    factor = stats.lognorm(log_sd(0.3), scale=math.exp(-(log_sd(0.3) ** 2) / 2))
    expected = np.outer([3, 1, 2], [1, *factor.ppf([0.05, 0.95])])
    assert parts.to_numpy() == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("when", [{}, {"time": 30, "start": 10}])
def test_a_cell_has_its_own_effects(model, when):
    cells = model(FORK.format(1e7)).with_variation({"b": 0.3})
    parts = symscm.mediation(cells, {"b": Scale(2)}, "Z", "Y", {"Z": 1.4e7}, 200, 0, **when)
    assert parts["effect"].tolist() == pytest.approx([4.2e7, 1.4e7, 2.8e7], rel=2e-3)


def test_events_act_in_every_world(model):
    network = model(FORK.format(1e8) + "; at time > 1.5: Z = 0")
    parts = symscm.mediation(network, {"b": 2e8}, "Z", "Y", draws=5, method="ode", start=1, time=2)
    ends = symscm.twins(network, [2], {"b": 2e8}, start=1, method="ode")["Y"].to_numpy().ravel()
    assert parts["effect"].tolist()[:2] == pytest.approx(
        [ends[1] - ends[0], 1e8 * DIRECT], rel=1e-3
    )


def test_what_cannot_be_followed_is_refused(model):
    question = (model(FORK.format(1)), {"b": 3}, "Z", "Y")
    with pytest.raises(SymscmError, match="start at or after the last reading"):
        symscm.mediation(*question, {"Y": 2}, time=1, start=0, read=[2])
    with pytest.raises(SymscmError, match="no column do_b"):
        symscm.mediation(*question, {"Y": 2, "do_b": 2}, time=1, start=1, read=[2])
