"""PEtab's own test suite, and published problems."""

import numpy as np
import pytest

import symscm
from tests.inference.petab import suite
from tests.oracles import needs_corpora

pytestmark = needs_corpora


@pytest.mark.parametrize("case", suite.suite_cases())
def test_suite(case):
    assert suite.suite_faults(case) == {}


# A stimulus in time; a pre-equilibration and steps; an equilibrium whose Jacobian is singular.
@pytest.mark.parametrize(
    "name", ["Boehm_JProteomeRes2014", "Brannmark_JBC2010", "Blasi_CellSystems2016"]
)
def test_a_published_problem_has_its_reference_value_and_an_exact_gradient(name):
    problem = suite.benchmark(name, tolerance=1e-10)
    assert suite.matches_reference(name, problem.log_likelihood_and_gradient()[0])
    values = 1.1 * problem.parameters.query("estimate")["nominal"]
    expected = suite.central_differences(problem, values.to_dict())
    assert (values * problem.gradient(values)).tolist() == pytest.approx(
        (values * expected).tolist(), rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize("case", ["0016", "0022", "0023"])
def test_gradients_pass_through_events_and_changes_of_volume(case):
    problem = symscm.load_petab(suite.SUITE / "v2.0.0" / case / f"_{case}.yaml", tolerance=1e-11)
    # At 1 or 1.1 times these, an event falls on a measurement, where the likelihood jumps.
    values = 1.05 * problem.parameters.query("estimate")["nominal"]
    expected = suite.central_differences(problem, values.to_dict(), 1e-5)
    assert problem.gradient(values).tolist() == pytest.approx(expected.tolist(), rel=1e-4, abs=1e-4)


def test_a_condition_overrides_an_initial_assignment():
    """The reference value is that of giving the control the virus too, as the model alone would."""
    name = "Liu_IFACPapersOnLine2025"
    table = suite.benchmark(name).simulations().query("simulationConditionId == 'ctrl'")
    rho, kappa = suite.benchmark(name).parameters["nominal"][["rho", "kappa"]]
    logistic = kappa / (1 + (kappa / 400 - 1) * np.exp(-rho * (table["time"] + 1)))
    assert table["simulation"].tolist() == pytest.approx(logistic.tolist(), rel=1e-6)
