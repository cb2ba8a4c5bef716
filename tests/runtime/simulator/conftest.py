import math

import pytest

from symscm.runtime.simulator import layout


@pytest.fixture(params=["lanes", "tree"])
def kernel(request, monkeypatch):
    """Makes the simulator use one kernel, whatever the size of the network."""
    most = math.inf if request.param == "lanes" else -1
    monkeypatch.setattr(layout, "MOST_REACTIONS_IN_LANES", most)
