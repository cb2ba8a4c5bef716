"""The Rosenbrock step and its sparse factors, against closed forms and SciPy."""

import ctypes

import numpy as np
import pytest
from scipy import integrate, linalg

import symscm
from symscm.queries.modules import equations_of
from symscm.runtime.numerics.ode import elimination, layout, rodas
from symscm.runtime.numerics.ode.program import Program
from symscm.runtime.numerics.ode.system import Structure

# x = exp(sin(t)) and y = 1/(1 + t): nonlinear, coupled, and driven by time.
SMOOTH = "x' = x*cos(time) + (y - 1/(1 + time)); y' = -y^2*x/exp(sin(time)); x = 1; y = 1"


def exact(time):
    return np.array([np.exp(np.sin(time)), 1 / (1 + time)])


class Stepper:
    """Calls a network's compiled step with no controller. The network has no parameters."""

    def __init__(self, network):
        self.program = Program(Structure.of(equations_of(network)), 1)
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.program.routines.step)
        self.table = np.zeros(self.program.rows)
        self.table[layout.TOLERANCE] = 1e-6
        self.table[layout.LOOKUP_ADDRESS] = self.program.elimination.lookup.ctypes.data

    def step(self, time, state, size, part=1.0):
        self.table[[layout.TIME, layout.STEP]] = time, size
        self.table[layout.VALUES :][: len(state)] = state
        self.call(self.table.ctypes.data)
        terms = self.table[self.program.layout.dense :][: 4 * len(state)].reshape(4, -1)
        return rodas.between(state, *terms, part)


def test_the_error_falls_with_the_fifth_power_of_the_step(model):
    stepper, errors = Stepper(model(SMOOTH)), []
    for count in (64, 128, 256):  # with fewer, two terms of the error still cancel
        state = exact(0)
        for number in range(count):
            state = stepper.step(2 * number / count, state, 2 / count)
        errors.append(abs(state - exact(2)).max())
    assert -np.diff(np.log2(errors)) == pytest.approx([5, 5], abs=0.3)


def test_the_polynomial_within_a_step_is_of_order_four(model):
    stepper = Stepper(model(SMOOTH))
    sizes = np.array([0.04, 0.02, 0.01])
    errors = [abs(stepper.step(1, exact(1), h, 0.3) - exact(1 + 0.3 * h)).max() for h in sizes]
    assert -np.diff(np.log2(errors)) == pytest.approx([5, 5], abs=0.3)


def test_a_zero_pivot_rejects_the_step_and_a_shorter_one_recovers(model):
    """The network is stable, but each diagonal entry of its matrix vanishes at one step size."""
    growth = 1 / (rodas.GAMMA * 1e-4)  # that of the first step
    network = model(f"x' = {growth!r}*(x - 3*y); y' = {growth!r}*(3*x - 2*y); x = 1; y = 0")
    stepper = Stepper(network)
    stepper.step(0, np.array([1.0, 0]), 1e-4)
    assert stepper.table[layout.ERROR] == np.inf
    assert stepper.table[layout.SMALLEST_PIVOT] < 1e-9 * growth
    paths = symscm.simulate(network, [1e-4], method="ode")
    expected = linalg.expm(1e-4 * growth * np.array([[1, -3], [3, -2]]))[:, 0]
    assert [paths["x"].item(), paths["y"].item()] == pytest.approx(expected, abs=1e-7)


def test_robertsons_problem_over_eleven_decades(model):
    network = model(
        "A => B; 0.04*A; 2 B => B + C; 3e7*B^2; B + C => A + C; 1e4*B*C; A = 1; B = 0; C = 0"
    )

    def drift(time, y):
        slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return [back - slow, slow - fast - back, fast]

    times = np.logspace(-3, 8, 12)
    expected = integrate.solve_ivp(
        drift, (0, 1e8), [1, 0, 0], "LSODA", times, rtol=1e-11, atol=1e-20
    ).y
    paths = symscm.simulate(network, times, method="ode")
    assert np.array([paths[name][0] for name in "ABC"]) == pytest.approx(expected, rel=2e-6)


def test_a_stiff_variable_is_right_between_the_ends_of_steps(model):
    times = np.linspace(1, 30, 200)
    paths = symscm.simulate(model("u' = -1e9*(u - time^6/1e6); u = 0"), times, method="ode")
    assert paths["u"][0].to_numpy() == pytest.approx(times**6 / 1e6, rel=2e-6)


@pytest.mark.parametrize("most_unrolled", [0, 10_000])
def test_factors_with_fill_give_the_matrix_exponential(model, monkeypatch, most_unrolled):
    monkeypatch.setattr(elimination, "MOST_UNROLLED", most_unrolled)
    random, size = np.random.default_rng(most_unrolled), 15
    rates = 10 ** random.uniform(-2, 4, (size, size)) * (random.random((size, size)) < 0.2)
    np.fill_diagonal(rates, 0)
    steps = [f"X{j} => X{i}; {rates[i, j]}*X{j}" for i, j in np.argwhere(rates)]
    network = model("; ".join([*steps, *(f"species X{at} = {at}" for at in range(size))]))
    paths = symscm.simulate(network, [0.01, 3], method="ode")
    for column, time in enumerate([0.01, 3]):
        expected = linalg.expm(time * (rates - np.diag(rates.sum(0)))) @ np.arange(size)
        found = [paths[f"X{at}"][0, column] for at in range(size)]
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-10)


@pytest.mark.parametrize("unit", [1e-24, 1e20])
def test_units_do_not_matter(model, unit):
    text = f"v' = -v/100; v = 70; => A; {unit}; A => B; 50*A; B => ; B; A = 0; B = 0"
    expected = 1 - (50 * np.exp(-2) - np.exp(-100)) / 49
    assert symscm.simulate(model(text), [2], method="ode")["B"].item() / unit == pytest.approx(
        expected
    )


def test_a_root_of_an_amount_is_followed_to_zero_and_beyond(model):
    paths = symscm.simulate(model("X => Y; X^0.25; X = 16; Y = 0"), [4, 1e6], method="ode")
    assert paths["X"][0].to_numpy() == pytest.approx([5 ** (4 / 3), 0], rel=1e-6, abs=1e-12)
    assert paths["Y"][0, 1] == pytest.approx(16)
