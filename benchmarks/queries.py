"""Warm counterfactuals on IGF, beside SVI, DoWhy and SciPy, in one run."""

import time

import numpy as np
import sympy
import torch
from scipy import stats

import symscm
from symscm.queries.compiling import scm_of

DO = {"Ras": 13}


def best(work, repeats=5):
    def timed():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(timed() for _ in range(repeats))


def mechanisms(network):
    """Each species with its parents, and theta as a NumPy function of them."""
    derivation = symscm.derive(network)
    for pool in network.pools:
        parents = [parent for parent in pool.parents if parent in network.changing]
        constants = {s: network.values[s] for s in (*network.parameters, *network.inputs)}
        yield (
            pool.name,
            list(map(str, parents)),
            sympy.lambdify(parents, derivation.theta[pool.name].xreplace(constants)),
        )


def with_scipy(laws, cells, draws):
    random, other = np.random.default_rng(0), {}
    for name, parents, theta in laws:
        seen = cells[name].to_numpy()[:, None]
        low, high = stats.binom.cdf(
            [seen - 1, seen], 100, theta(*(cells[p].to_numpy()[:, None] for p in parents))
        )
        noise = random.uniform(low, high, (len(cells), draws))
        other[name] = DO.get(name) or stats.binom.ppf(
            noise, 100, theta(*(other[p] for p in parents))
        )
    return other


def dowhy_model(laws, cells, linear):
    """With the mechanisms that DoWhy picks itself, or with its quickest: linear, with additive noise."""
    import networkx
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    model = gcm.InvertibleStructuralCausalModel(
        networkx.DiGraph([(p, name) for name, parents, _ in laws for p in parents])
    )
    gcm.util.general.set_random_seed(0)
    if not linear:
        gcm.auto.assign_causal_mechanisms(model, cells[:5000])
    for name, parents, _ in laws if linear else ():
        additive = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(name, additive if parents else gcm.EmpiricalDistribution())
    gcm.fit(model, cells)
    return lambda rows: gcm.counterfactual_samples(
        model, {"Ras": lambda _: DO["Ras"]}, observed_data=rows
    )


def with_totals(igf, total):
    """The same network with more molecules: each rate that reads a changing parent shrinks to match."""
    second_order = [
        r.rate for r in igf.reactions if len(r.rate.free_symbols & set(igf.changing)) == 2
    ]
    rates = {
        s: igf.values[s] * 100 / total
        for rate in second_order
        for s in rate.free_symbols
        if s in igf.parameters
    }
    return igf.with_parameters(rates).replace(
        species={s: total if x == 100 else x for s, x in igf.species.items()}
    )


def main():
    torch.set_num_threads(1)
    igf = symscm.load("igf")
    laws, scm = list(mechanisms(igf)), scm_of(igf)
    cells = symscm.sample(igf, 100_000, seed=0)[[name for name, _, _ in laws]]
    cell, some = cells.iloc[0].to_dict(), cells[:500]

    def report(label, ours, theirs):
        print(
            f"{label}: {ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, a ratio of "
            f"{theirs / ours:.2f}"
        )

    svi = best(lambda: scm.abduct(cell, 1000, "gaussian", inference="svi"), 1)
    report(
        "One cell, 1,000 draws; the default against 1,000 SVI steps",
        best(lambda: symscm.counterfactual(igf, cell, DO), 20),
        svi,
    )
    ours = (
        best(lambda: scm.counterfactual(cells, DO, 1, "gaussian")),
        best(lambda: symscm.counterfactual(igf, cells, DO, 1, "gaussian")),
    )
    for linear in (False, True):
        dowhy = dowhy_model(laws, cells, linear)
        theirs = best(lambda dowhy=dowhy: dowhy(cells))
        report(
            f"100,000 cells; gaussian in scm.py against DoWhy, {'linear' if linear else 'auto'}",
            ours[0],
            theirs,
        )
        report("  through the library", ours[1], theirs)
    theirs = best(lambda: with_scipy(laws, some, 1000), 2)
    report(
        "500 cells, 1,000 draws; quantile in scm.py against SciPy",
        best(lambda: scm.counterfactual(some, DO, 1000, "quantile")),
        theirs,
    )
    report(
        "  through the library",
        best(lambda: symscm.counterfactual(igf, some, DO, 1000, "quantile")),
        theirs,
    )
    large = with_totals(igf, 10**6)
    large_cells = symscm.sample(large, 100, seed=0)[cells.columns]
    for method in ("auto", "quantile"):
        small = best(
            lambda method=method: symscm.counterfactual(igf, cells[:100], DO, 1000, method)
        )
        report(
            f"100 cells by {method}; totals of 100 against a million",
            small,
            best(
                lambda method=method: symscm.counterfactual(
                    large, large_cells, {"Ras": 130_000}, 1000, method
                )
            ),
        )


if __name__ == "__main__":
    main()
