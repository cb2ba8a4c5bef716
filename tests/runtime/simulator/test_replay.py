import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symscm
from symscm import SymscmError
from tests.oracles import assert_alike, assert_follows

SMALL = "A0 => A; a*A0; A => A0; A; => B; 2*A/(1 + A); B => ; B; a = 2; A0 = 6; A = 0; B = 0"


@pytest.mark.parametrize(
    ("rate", "start", "law"),
    [
        (2.5, 0, stats.binom(6, 0.25)),
        (12, 0, stats.poisson(8, loc=6)),
        (2.5, 2, stats.binom(2, 0.25, loc=4)),
    ],
)
def test_a_recorded_path_is_thinned_and_topped_up(model, rate, start, law):
    path = pd.DataFrame({"time": [0.1, 0.5, 1, 1.5, 3, 3.5], "reaction": "r1"})
    answer = symscm.counterfactual(
        model("=> X; k; k = 10; X = 0"),
        {},
        {"k": rate},
        8000,
        seed=0,
        time=4,
        path=path,
        start=start,
    )
    assert (answer.factual["X"] == 6).all()
    assert_follows(answer.samples["X"], law)


def test_replayed_paths_have_the_law_of_twins(model):
    network = model(SMALL)
    paths = (symscm.events(network, 2, seed=0, run=run) for run in range(800))
    replayed = np.array(
        [
            symscm.twins(network, [2], {"a": 0.5}, seed=run, path=path)["B"].to_numpy().ravel()
            for run, path in enumerate(paths)
        ]
    )
    assert_alike(
        np.diff(replayed), symscm.twins(network, [2], {"a": 0.5}, 8000, seed=1)["B"].diff("world")
    )
    with pytest.raises(SymscmError, match="fires r2 at time 1, when its rate is 0"):
        symscm.twins(network, [2], {}, path=pd.DataFrame({"time": [1], "reaction": ["r2"]}))
