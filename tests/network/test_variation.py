"""Declaring how cells differ."""

import math
import pickle

import numpy as np
import pytest

import symscm
from symscm import SymscmError, SymscmWarning
from symscm.queries.modules import equations_of
from symscm.runtime.interventions import resolve

ENZYME = """
E + S => ES; k1*E*S; ES => E + P; k2*ES; P => S; k3*P; => W; k3*U
E = 20; S = 300; ES = 0; P = 0; W = 0; U = 4; k1 = 0.01; k2 = 1; k3 = 0.5
"""


def members(network):
    return {factor.name: (factor.cv, *factor.members) for factor in network.variation}


def values(network, **factors):
    return resolve(equations_of(network), factors).values


def test_a_factor_multiplies_its_members_in_the_simulator():
    cells = symscm.load("mapk").with_variation({"K3": 0.3, ("E1", "v_inh_K"): 0.1})
    assert equations_of(cells).variation == {"factor_K3": 0.3, "factor_E1": 0.1}
    own = values(cells, factor_K3=np.array([0.5, 2]), factor_E1=3)
    assert own["K3_off"].tolist() == [50, 200]
    assert (own["E1"], own["v_inh_K"], own["K2_off"]) == (3, 3, 100)
    assert cells.species["K3_off"] == 100


def test_an_absent_species_stands_for_its_total(model):
    assert members(model(ENZYME).with_variation({"P": 0.2})) == {"factor_P": (0.2, "S")}


def test_totals_give_one_factor_to_a_closed_pool_and_none_to_inputs(model):
    pool = model("A => B; U*A; B => A; B; A = 30; B = 10; species U = 7")
    assert members(pool.with_variation(totals=0.2)) == {"factor_B": (0.2, "A", "B")}
    cells = model(ENZYME).with_variation({"E": 0.1}, totals=0.25)
    assert members(cells) == {"factor_E": (0.1, "E"), "factor_S": (0.25, "S")}


def test_totals_leave_a_gene_alone(model):
    gene = model("G => H; G; H => G; H; => M; G; M => ; M; G = 1; H = 0; M = 40")
    with pytest.warns(SymscmWarning, match="like a gene"):
        assert list(members(gene.with_variation(totals=0.2))) == ["factor_M"]


def test_a_factor_acts_once_on_a_value_that_is_defined_from_another(model):
    net = model("A => B; A; B => A; B; C => ; C; B = 10; A = 100 - B; C = 3*B")
    own = values(net.with_variation(totals=0.2), factor_B=2)
    assert (own["A"], own["B"], own["C"]) == (180, 20, 60)


def test_later_declarations_add_change_and_remove():
    cells = symscm.load("mapk").with_variation(totals=0.25).with_variation({"K": 0, "K2": 0.5})
    assert {f.name: f.cv for f in cells.variation} == {"factor_K3": 0.25, "factor_K2": 0.5}


def test_copies_keep_the_variation_and_the_fingerprint_tells_it():
    net = symscm.load("mapk")
    cells = net.with_variation(totals=0.25)
    copies = cells.with_parameters({"v_inh_K": 2}), cells.with_reservoirs({"K3_off": 5})
    assert all(copy.variation == cells.variation for copy in copies)
    assert pickle.loads(pickle.dumps(cells)) == cells
    assert len({net, cells, net.with_variation(totals=0.3)}) == 3


@pytest.mark.parametrize(
    ("cvs", "cause"),
    [
        ({"E": -0.1}, "from 0 to"),
        ({"E": math.nan}, "from 0 to"),
        ({"E": 25}, "0.25 for 25%"),
        ({"E": "0.2"}, "from 0 to"),
        ({"k4": 0.2}, "no species or parameter named 'k4'"),
        ({"ES": 0.2}, "Name the one that varies"),
        ({"W": 0.2}, "no effect"),
        ({"S": 0.2, ("E", "P"): 0.1}, "S would be multiplied by two factors"),
        ({(): 0.2}, "empty"),
        (0.25, "totals=0.25"),
    ],
)
def test_a_bad_declaration_is_refused(model, cvs, cause):
    with pytest.raises(SymscmError, match=cause):
        model(ENZYME).with_variation(cvs)
