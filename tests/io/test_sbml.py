"""What SBML's constructs mean, as read and after `save`, against closed forms and public cases."""

import math

import libsbml
import numpy as np
import pytest
import sympy
from scipy import stats

import symscm
from symscm import Network, Reaction, SymscmError
from tests import corpora
from tests.oracles import assert_follows, needs_corpora
from tests.packages import import_file

E = math.e


@needs_corpora
@pytest.mark.parametrize(
    "case", ["00072", "00931", "00972", "01000", "01105", "01294", "01380", "01505", "01779"]
)
def test_dynamic_cases_of_the_sbml_suite(case):
    assert corpora.judge_semantic(case, "sbml-semantic-dynamic") == (corpora.MATCH, "")


@needs_corpora
@pytest.mark.parametrize("number", [256, 339, 373, 437, 917])
def test_published_time_courses(number):
    assert corpora.judge_time_course(f"BIOMD{number:010}") == (corpora.MATCH, "")


AT_TIME_TWO = {
    "rate rules": ("u' = 30 - u; u = 0; w' = -1; w = 0", {"u": 30 - 30 / E**2, "w": -2}),
    "a concentration in a growing cell": (
        "compartment c = 1; c' = 1; species S in c; S = 1; S' = 2",
        {"S": 5 * 3, "c": 3},
    ),
    "dilution": ("compartment c; c := exp(time); species S in c = 4; x := S", {"x": 4 / E**2}),
    "a changing stoichiometry": ("=> n X; 3; n := time; X = 0", {"X": 6}),
    "rateOf": ("A => ; A; A = 5; v := rateOf(A)", {"v": -5 / E**2}),
    "a delay": ("=> X; 1; X = 0; Y = 0; species Y; at 0.5 after (X > 1): Y = X", {"Y": 1}),
    "priorities": (
        "species X = 1; at (time > 1), priority = 1, fromTrigger = false: X = 2*X; "
        "at (time > 1), priority = 2, fromTrigger = false: X = X + 3",
        {"X": 8},
    ),
    "conditions as numbers": ("=> X; 3*(time >= 0.5)*(time < 1) + (time > 1.5); X = 0", {"X": 2}),
    "a number as a condition": ("=> X; piecewise(1, a, 3); a = 0.5; X = 0", {"X": 2}),
    "remainders": ("=> X; piecewise(4, time % 0.5 < 0.125, 0); X = 0", {"X": 2}),
    "the sign of a remainder": ("species X = 0; y := -7 % (time + 2)", {"y": -3}),
    "a negated trigger": ("species B = 0; at (!(time < 1)): B = 5", {"B": 5}),
    "a negated condition": ("=> X; piecewise(1, !(a > 2), 3); a = 100; X = 0", {"X": 6}),
    "chained comparisons": ("=> X; xor(lt(0, time, 1.5), time < 1); X = 0", {"X": 0.5}),
    "a branch that is never taken": (
        "function f(x)\n piecewise(3, x == 0, 1/x)\nend\n=> X; f(0); X = 0",
        {"X": 6},
    ),
    "a literal on a threshold": ("=> X; piecewise(10, d >= 3e-5, 0); d = 3e-5; X = 0", {"X": 20}),
}


@pytest.mark.parametrize("case", AT_TIME_TWO)
def test_constructs_against_closed_forms(model, case):
    text, expected = AT_TIME_TWO[case]
    for _, network in corpora.with_round_trip(model(text)):
        end = symscm.simulate(network, [2], method="ode")
        assert {name: end[name].item() for name in expected} == pytest.approx(expected, rel=1e-5)


def test_rate_rules_have_an_equilibrium(model):
    network = model("u' = 30 - 0.5*u; w' = 2*u - w; u = 0; w = 0")
    assert symscm.equilibrium(network).to_dict() == pytest.approx({"u": 60, "w": 120})


def test_a_named_stoichiometry_can_be_intervened_on(model):
    network = model("=> burst V; 3; V => ; 0.5*V; burst = 20; V = 0")
    assert symscm.equilibrium(network)["V"] == pytest.approx(120)
    assert symscm.equilibrium(network, {"burst": 10})["V"] == pytest.approx(60)
    for counts in (
        symscm.simulate(network, [30], 4000, 0, {"burst": 10})["V"],
        symscm.sample(network, 4000, {"burst": 10}, seed=0)["V"],
    ):
        assert float(counts.mean()) == pytest.approx(60, abs=1.2)
        assert float(counts.var()) == pytest.approx(60 * 11 / 2, rel=0.1)


def test_saved_numbers_keep_every_bit(tmp_path):
    X, k = sympy.symbols("X k")
    for at, number in enumerate([0.1 + 0.2, 1 / 3, 3e-5, 1.2345678901234567e-30, 7e22]):
        network = Network("n", [Reaction(X, None, X**number * k)], {X: number}, {k: number})
        again = symscm.load(symscm.save(network, tmp_path / f"{at}.xml"))
        assert again.values == network.values
        assert again.reactions[0].rate == network.reactions[0].rate


def test_saved_files_are_valid_sbml(model, tmp_path):
    text = (
        "unit substance = 1e-21 mole; compartment c = 2, d; d' = 1; d = 1; species A in c, $B in d; "
        "A -> n B; k*A; n := time; k = 1; A = 3*k; B = 0; r := max(A, B); u' = -u; u = -1; "
        'at 1 after (A < 1), priority = k: A = 4, k = 2; A is "Protein <A>"'
    )
    document = libsbml.readSBML(str(symscm.save(model(text), tmp_path / "saved.xml")))
    document.setConsistencyChecks(libsbml.LIBSBML_CAT_UNITS_CONSISTENCY, False)
    document.checkConsistency()
    assert document.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0, document.getErrorLog().toString()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A => ; A; A = 1; 0 = x - A; x = 1", "algebraic rule"),
        ("A => ; delay(A, 1); A = 1", r"delay\(\)"),
        ("x' = rateOf(y); y' = rateOf(x); x = 0; y = 0", "circular"),
        ("=> A; 1/0; A = 0", "cannot be evaluated"),
        (
            "compartment c = 1; c' = 1; species S in c = 1; E: at 1 after (time > 1): S = 2*S",
            "Event E computes the concentration of S",
        ),
    ],
)
def test_refusals_name_the_construct(model, text, message):
    with pytest.raises(SymscmError, match=message):
        model(text)


def test_a_negative_start(model):
    assert model("A => B; A; A = 2; B = -1e-26").values[sympy.Symbol("B")] == 0
    rounded = model("A => B; A; A = 2; B = f - 0.1 - 0.2; f = 0.3")
    assert rounded.values[sympy.Symbol("B")] == 0
    voltage = "=> V; -60 - V; V = -10"
    with pytest.raises(SymscmError, match="V starts at -10.*molecules_per_unit=1"):
        model(voltage)
    end = symscm.simulate(model(voltage, molecules_per_unit=1), [1], method="ode")
    assert end["V"].item() == pytest.approx(-60 + 50 / E)


def edited(network, folder, change):
    """The network, saved, changed through libSBML, and loaded."""
    document = libsbml.readSBML(str(symscm.save(network, folder / "plain.xml")))
    change(document)
    libsbml.writeSBML(document, str(folder / "edited.xml"))
    return symscm.load(folder / "edited.xml")


def test_a_factor_that_converts_the_extent_is_no_burst(model, tmp_path):
    def in_zeptomoles(document):
        sbml = document.getModel()
        definition = sbml.createUnitDefinition()
        definition.setId("zmol")
        unit = definition.createUnit()
        unit.initDefaults()
        unit.setKind(libsbml.UNIT_KIND_MOLE)
        unit.setScale(-21)
        sbml.setExtentUnits("zmol")
        sbml.setConversionFactor("cf")

    network = edited(model("=> X; 1; X => ; X/cf; cf = 602; X = 0"), tmp_path, in_zeptomoles)
    assert_follows(symscm.simulate(network, [12], 2000, seed=0)["X"][:, 0], stats.poisson(602))


def test_a_factor_between_equal_units_multiplies_the_stoichiometry(model, tmp_path):
    plain = model("=> X; 1; cf = 5; X = 0")
    network = edited(plain, tmp_path, lambda doc: doc.getModel().setConversionFactor("cf"))
    assert list(network.steps[0].change.values()) == [5]


def with_fbc(document):
    document.enablePackage(libsbml.FbcExtension.getXmlnsL3V1V2(), "fbc", True)
    document.setPackageRequired("fbc", False)
    document.getModel().getPlugin("fbc").setStrict(False)
    document.getModel().getSpecies(0).getPlugin("fbc").setCharge(2)


def test_chemical_formulas_are_no_flux_balance(model, tmp_path):
    assert len(edited(model("A => ; A; A = 1"), tmp_path, with_fbc).steps) == 1


@pytest.mark.parametrize("construct", ["flux balance", "fast reaction r1"])
def test_other_kinds_of_model_are_refused(model, tmp_path, construct):
    def change(document):
        if construct == "flux balance":
            with_fbc(document)
            document.getModel().getReaction(0).getPlugin("fbc").setUpperFluxBound("k")
        else:
            document.setLevelAndVersion(3, 1, False)
            document.getModel().getReaction(0).setFast(True)

    with pytest.raises(SymscmError, match=construct):
        edited(model("A => ; k*A; A = 1; k = 1"), tmp_path, change)


def test_a_long_sum(tmp_path):
    parts = sympy.symbols("x:1500")
    network = Network("n", [], dict.fromkeys(parts, 1), outputs={"total": sympy.Add(*parts)})
    assert symscm.load(symscm.save(network, tmp_path / "sum.xml")).outputs == network.outputs


LEVEL_2 = """<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>
<listOfCompartments><compartment id="c" size="{size}"/></listOfCompartments>
<listOfSpecies><species id="X" compartment="c" initialConcentration="{start}"/></listOfSpecies>
<listOfReactions><reaction id="J"><listOfProducts><speciesReference species="X"/></listOfProducts>
<kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
<apply><times/><ci>c</ci><apply><minus/><cn>{level}</cn><ci>X</ci></apply></apply>
</math></kineticLaw></reaction></listOfReactions></model></sbml>"""


@pytest.mark.parametrize(
    ("size", "start", "level", "molecules"),
    [(1e-15, 0, 1e-6, 602.214), (1e-15, 2e-6, 1e-6, 602.214), (1e-15, 0, 5e16, 50), (1, 0, 50, 50)],
)
def test_the_default_unit_of_level_2(tmp_path, size, start, level, molecules):
    text = LEVEL_2.format(size=size, start=start, level=f"{level:f}")
    (tmp_path / "old.xml").write_text(text)
    assert symscm.equilibrium(symscm.load(tmp_path / "old.xml"))["X"] == pytest.approx(molecules)


@pytest.mark.parametrize("molecules_per_unit", [None, 100])
def test_each_species_keeps_its_own_unit(model, molecules_per_unit):
    text = (
        "unit zmol = 1e-21 mole; substanceOnly species X, $E; X has zmol; E has item; "
        "=> X; E/10; X => ; X; X = 0; E = 10"
    )
    for _, network in corpora.with_round_trip(model(text, molecules_per_unit=molecules_per_unit)):
        expected = {"X": molecules_per_unit or 602.214076, "E": 10}
        assert symscm.equilibrium(network).to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    "volume",
    [
        "unit fL = 1e-15 litre; compartment c = 1000 fL",
        "compartment c = 1000 fL",
        "unit volume = 1e-12 litre; compartment c = 1",
        "unit um = 1e-6 metre; unit um3 = um^3; compartment c = 1000 um3",
    ],
)
@pytest.mark.parametrize("definition", ["unit nM = 1e-9 mole/litre;", ""])
def test_a_concentration_in_a_volume(model, volume, definition):
    text = f"{definition} {volume}; species X in c; X = 100 nM; X => ; c*X"
    assert model(text).values[sympy.Symbol("X")] == pytest.approx(60_221.4076)


def hierarchy(source, reference="part"):
    return f"""<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"
 xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true">
<model id="{reference}"><comp:listOfSubmodels><comp:submodel comp:id="a" comp:modelRef="other"/>
</comp:listOfSubmodels></model><comp:listOfExternalModelDefinitions>
<comp:externalModelDefinition comp:id="other" comp:source="{source}" comp:modelRef="part"/>
</comp:listOfExternalModelDefinitions></sbml>"""


def test_submodels_come_from_beside_the_model(model, tmp_path, monkeypatch):
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "whole.xml").write_text(hierarchy("part.xml", "whole"))
    symscm.save(model("A => ; A; A = 1", "part"), tmp_path / "part.xml")
    monkeypatch.chdir(tmp_path)
    for amount in (2, 3):
        (folder / "part.xml").unlink(missing_ok=True)
        symscm.save(model(f"A => ; A; A = {amount}", "part"), folder / "part.xml")
        assert symscm.load(folder / "whole.xml").values[sympy.Symbol("a__A")] == amount


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("https://models.invalid/part.xml", "outside the model's folder"),
        ("../part.xml", "outside the model's folder"),
        ("missing.xml", "missing.xml. Put that file beside"),
        ("whole.xml", "none may hold itself"),
    ],
)
def test_submodels_from_elsewhere_are_refused(tmp_path, source, message):
    (tmp_path / "whole.xml").write_text(hierarchy(source))
    with pytest.raises(SymscmError, match=message):
        symscm.load(tmp_path / "whole.xml")


def test_generated_code_refuses_to_change_a_built_in_stoichiometry(model, tmp_path):
    package = symscm.generate(model("=> burst V; 3; V => ; V; burst = 2; V = 0"), tmp_path)
    with pytest.raises(SymscmError, match="burst = 2 is built into"):
        import_file(package / "gillespie.py").simulate(np.arange(2), do={"burst": 3})
