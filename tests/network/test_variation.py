"""Declaring how cells differ."""

import math
import pickle
import re

import libsbml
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


def test_a_member_still_follows_another(model):
    net = model("=> X; k; X => ; g*X; X = 0; g = 2; k = 5*g").with_variation({("g", "k"): 0.2})
    assert values(net, factor_g=3)["k"] == 30
    assert values(net, factor_g=3, g=1)["k"] == 5


def test_a_saved_file_keeps_the_variation_and_is_the_average_cell_elsewhere(model, tmp_path):
    net = model(ENZYME, molecules_per_unit=10)
    cells = net.with_variation({("k1", "k2"): 1 / 3}, totals=0.25)
    path = symscm.save(cells, tmp_path / "cells.xml")
    assert symscm.load(path).variation == cells.variation
    document = libsbml.readSBMLFromFile(str(path))
    document.checkConsistency()
    assert not document.getNumErrors(libsbml.LIBSBML_SEV_ERROR)
    plain = symscm.save(net, tmp_path / "plain.xml").read_text()
    assert re.sub(r"\s*<annotation>.*</annotation>", "", path.read_text(), flags=re.DOTALL) == plain
    with pytest.raises(SymscmError, match="only the main model"):
        model('import "cells.xml"\nmodel *whole()\n part: typed()\nend', name="whole")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('cv="0.25"', 'cv="much"', "Give a number"),
        ('cv="0.25"', 'cv="-1"', "from 0 to"),
        ('members="E"', 'members="F"', "F, which is no species"),
        ('cv="0.25"', 'cv="0"', "varies nothing"),
        ('members="E"', 'members="E E"', "twice"),
        ('members="E"', "", "not understood"),
        ("variation:1", "variation:2", "later symscm"),
    ],
)
def test_a_damaged_annotation_is_refused(model, tmp_path, old, new, cause):
    path = symscm.save(model(ENZYME).with_variation({"E": 0.25}), tmp_path / "cells.xml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(SymscmError, match=cause):
        symscm.load(path)


SWITCH = "A => B; k*D*A; B => A; B; A = 60; B = 0; k = 1; species D = 1; dose = 4"


@pytest.mark.parametrize(
    ("text", "cvs"),
    [
        (f"{SWITCH}; at (time > 2): D = dose", {"B": 0.2, "dose": 0.3, "D": 0.1}),
        (f"{SWITCH}; at (time > 2): k = 3*k", {"k": 0.2}),
        (f"{SWITCH}; at (time > 2): k = 1", {"k": 0.2, "B": 0.1}),
        (f"{ENZYME}W => ; W; at (time > 2): k2 = 2", {"E": 0.2, "S": 0.3}),
    ],
)
def test_after_the_last_event_each_cell_has_the_same_equilibrium(model, text, cvs):
    cells = model(text).with_variation(cvs)
    final = symscm.after_last_event(cells)
    factors = {factor.name: 1.3 + at / 5 for at, factor in enumerate(cells.variation)}
    left = {factor.name: factors[factor.name] for factor in final.variation}
    expected = symscm.equilibrium(cells, factors).to_dict()
    assert symscm.equilibrium(final, left).to_dict() == pytest.approx(expected, rel=1e-5)


def test_what_events_leave_out_of_proportion_is_refused(model):
    cells = model(f"{SWITCH}; at (time > 2): A = A + 10").with_variation(totals=0.2)
    with pytest.raises(SymscmError, match="not in proportion"):
        symscm.after_last_event(cells)
