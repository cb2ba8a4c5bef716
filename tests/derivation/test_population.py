"""Moments over cells that differ, against quadrature of the master equation and against exact runs."""

import itertools

import numpy as np
import pytest
import sympy

import symscm
from tests.derivation.test_document import needs_latex, pages
from tests.oracles import master_equation

EXPRESSION = "=> M; k; M => ; g*M; => P; 2*M; P => ; P; M = 0; P = 0; k = 2; g = 2"
BINDING = "A + B => C; k*A*B; C => A + B; C; A = 3000; B = 2000; C = 500; k = 0.001"


def by_quadrature(network, cvs, name):
    """The mean, and the intrinsic and extrinsic variance, from each cell's own master equation."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    cells = []
    for picks in itertools.product(range(4), repeat=len(cvs)):
        values = {}
        for (rate, cv), pick in zip(cvs.items(), picks, strict=True):
            variance = np.log1p(cv**2)
            factor = np.exp(variance**0.5 * nodes[pick] - variance / 2)
            values[rate] = float(network.parameters[rate]) * factor
        names, states, chances = master_equation(network.with_parameters(values), cap=28)
        counts = states[:, names.index(name)]
        mean = chances @ counts
        cells.append((weights[list(picks)].prod(), mean, chances @ (counts - mean) ** 2))
    weight, means, variances = np.transpose(cells)
    mean = np.average(means, weights=weight)
    return mean, *np.average([variances, (means - mean) ** 2], axis=1, weights=weight)


def parts(moments, name):
    tables = moments.mean, moments.intrinsic_variance, moments.extrinsic_variance
    return [moments.evaluate(table[name]) for table in tables]


@pytest.mark.parametrize(("cvs", "name"), [({"k": 0.3}, "P"), ({"k": 0.3, "g": 0.2}, "M")])
def test_first_order_networks_are_split_exactly(model, cvs, name):
    network = model(EXPRESSION)
    moments = symscm.derive(network.with_variation(cvs)).stationary
    assert name in moments.exact_variances
    assert parts(moments, name) == pytest.approx(by_quadrature(network, cvs, name), rel=1e-3)


def test_a_pool_whose_total_varies_has_the_textbook_variance():
    on, off, a, b, total, cv = sympy.symbols("on off a b T cv_on")
    reactions = [symscm.Reaction(off, on, a * off), symscm.Reaction(on, off, b * on)]
    cells = symscm.Network("pool", reactions, {on: 0, off: total}).with_variation({"on": 0.2})
    derivation, theta = symscm.derive(cells), a / (a + b)
    moments = derivation.stationary
    expected = total * theta * (1 - theta) + (cv * total * theta) ** 2
    assert sympy.simplify(moments.variance[on] - expected) == 0
    assert sympy.simplify(derivation.mean[on] - sympy.Symbol("factor_on") * total * theta) == 0
    between = (cv**2 * total - 1) * total * theta * (1 - theta)
    assert sympy.simplify(moments.covariance[on, off] - between) == 0


def test_other_networks_are_split_to_first_order_and_say_so(model):
    cells = model(BINDING).with_variation({"k": 0.04}, totals=0.03)
    derivation = symscm.derive(cells)
    moments = derivation.stationary
    assert not moments.exact_means & {"A", "B", "C"}
    assert "the split is to first order" in " ".join(str(derivation).split())
    runs = symscm.simulate(cells, [3], runs=3000, seed=0)
    for name in "AC":
        assert moments.evaluate(moments.variance[name]) == pytest.approx(
            runs[name].values.var(), rel=0.1
        )
        in_the_table = derivation.summary.extrinsic_variances[name]
        assert moments.evaluate(moments.extrinsic_variance[name]) == pytest.approx(
            in_the_table, 1e-4
        )


def test_a_factor_reaches_what_is_defined_from_its_member(model):
    text = "=> X; k*D; X => ; X; X = 0; species D = 3*dose; dose = 2; k = 5*dose"
    moments = symscm.derive(model(text).with_variation({"dose": 0.5})).stationary
    assert parts(moments, "X") == pytest.approx([75, 75, 3600 * (1.25**6 - 1.25**2)])


def test_a_twin_is_refused_but_for_the_average_cell(mapk):
    moments = symscm.derive(mapk.with_variation(totals=0.2)).stationary
    with pytest.raises(symscm.SymscmError, match="average_cell"):
        moments.twin({"K3": 25})
    assert moments.average_cell.variance["K3"] == symscm.derive(mapk).stationary.variance["K3"]


@needs_latex
def test_the_text_compiles(igf, tmp_path):
    cells = igf.with_variation({("EGFR", "IGFR"): 0.1}, totals=0.25)
    assert pages(symscm.derive(cells).latex(document=True), tmp_path) <= 4
