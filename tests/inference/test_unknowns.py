"""Parameters that start at 0, or that may be negative."""

import numpy as np
import pandas as pd
import pytest

import symscm

INDUCED = "species $Ind = 1; => R; leak + gain*Ind; R => ; R; R = 0; "


def dose_response(means, count=300):
    random = np.random.default_rng(0)
    doses = np.repeat(list(means), count)
    return pd.DataFrame({"Ind": doses, "R": random.poisson([means[dose] for dose in doses])})


def assert_covers(fitted, truth):
    summary = fitted.summary(0.999)
    for label, value in truth.items():
        row = summary.loc[label]
        assert row.status == "determined" and row.low <= value <= row.high
        assert row.high - row.low < 0.4 * abs(value)


@pytest.mark.parametrize("start", ["leak = 0; gain = 5", "leak = 0; gain = 0"])
def test_a_parameter_that_starts_at_zero_is_fitted(model, start):
    fitted = symscm.fit(model(INDUCED + start), dose_response({1: 40, 4: 70}))
    assert_covers(fitted, {"leak": 30, "gain": 10})


def test_a_basal_rate_stops_at_zero(model):
    """The straight line through these means would have a leak of -0.33."""
    fitted = symscm.fit(model(INDUCED + "leak = 0; gain = 5"), dose_response({1: 9.75, 4: 40}))
    row = fitted.summary().loc["leak"]
    assert row.low == 0 and 0 < row.high < 1
    assert min(fitted.network.values.values()) >= 0


@pytest.mark.parametrize("gain", [-1, 0, 2])
def test_a_slope_may_be_negative(model, gain):
    network = model(INDUCED + f"leak = 50; gain = {gain}")
    fitted = symscm.fit(network, dose_response({1: 70, 4: 40}), 0)
    assert_covers(fitted, {"leak": 80, "gain": -10})
    assert fitted.predict({"Ind": 6}).loc["R", "mean"] == pytest.approx(20, abs=2)
    assert symscm.equilibrium(fitted.network, {"Ind": 6})["R"] == pytest.approx(20, abs=2)


def test_a_ratio_may_be_negative(model):
    text = "species $Ind = 1; => R; v*exp(b*Ind); R => ; d*R; R = 0; v = 50; b = 0; d = 1"
    cells = dose_response({dose: 100 * np.exp(-0.3 * dose) for dose in (0, 2, 4)})
    assert_covers(symscm.fit(model(text), cells), {"b": -0.3, "v / d": 100})
    network = model(INDUCED.replace("; R;", "; d*R;") + "leak = 50; gain = 0; d = 1")
    fitted = symscm.fit(network, dose_response({1: 70, 4: 40}))
    assert_covers(fitted, {"gain / leak": -10 / 80, "d / leak": 1 / 80})


def test_what_is_not_fitted_is_named(model):
    network = model(INDUCED + "leak = 0; gain = 5")
    fitted = symscm.fit(network, dose_response({1: 40, 4: 70}), free=["gain"])
    assert fitted.fixed == {"leak": 0} and "Not fitted: leak." in str(fitted)
    assert fitted.summary().loc["gain", "status"] == "poor fit"


def test_a_poor_fit_is_seen_with_few_cells_at_each_dose(model):
    cells = dose_response({dose: 30 + 10 * dose for dose in range(1, 7)}, 4)
    network = model(INDUCED + "leak = 0; gain = 5")
    assert symscm.fit(network, cells).describes_data
    assert not symscm.fit(network, cells, free=["gain"]).describes_data
