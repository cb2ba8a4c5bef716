import pytest

from symscm.queries.modules import equations_of
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.master import Chain


@pytest.fixture
def chain(model):
    """The chain of some Antimony text, with a world for each ``do``."""

    def make(text, *interventions, **options):
        equations = equations_of(model(text))
        return Chain(equations, [resolve(equations, do) for do in interventions or [{}]], **options)

    return make
