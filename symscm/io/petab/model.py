"""The problem's SBML model as a Network, and what PEtab's names mean in it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import libsbml
import sympy

from symscm.io.files import read_model_text
from symscm.io.petab.problem import Assignments
from symscm.io.sbml.document import open_document
from symscm.io.sbml.meanings import declared_value
from symscm.io.sbml.reading import read_sbml
from symscm.io.sbml.submodels import flatten
from symscm.network import TIME, Network
from symscm.network.algebra import ONE
from symscm.runtime.errors import SymscmError, unknown_name


@dataclass(frozen=True)
class Model:
    """A network, with what PEtab needs to know of the file that it came from.

    Attributes:
        ruled: The names that assignment rules set.
        aliases: The mapping table, from PEtab's names to the model's.
    """

    network: Network
    ruled: frozenset[str]
    aliases: Mapping[str, str]

    @cached_property
    def names(self) -> set[str]:
        """All that formulas may read."""
        network = self.network
        own = (*network.species, *network.parameters, *network.outputs)
        return {*(symbol.name for symbol in own), *self.aliases}

    @cached_property
    def rules(self) -> Assignments:
        """The parameters that assignment rules define, each after those that it reads."""
        network = self.network
        ruled = (s for s in network.definition_order if s.name in self.ruled)
        return tuple((s, network.parameters[s]) for s in ruled if s in network.parameters)

    def symbol(self, name: str) -> sympy.Symbol:
        """The species or parameter that a table sets."""
        own = self.aliases.get(name, name)
        if own in self.ruled:
            raise SymscmError(
                f"A table sets {name}, which a rule computes. Set what the rule reads."
            )
        if own not in self.names:
            raise unknown_name(own, "species, parameter or compartment", self.names)
        return sympy.Symbol(own)

    def per_unit(self, symbol: sympy.Symbol) -> sympy.Expr:
        """The network's value, for each 1 that the file's formulas give it."""
        unit = self.network.units.get(symbol.name)
        return ONE if unit is None else self._written_out(unit.molecules_per_own_unit)

    def meaning(self, formula: sympy.Expr, placeholders: Collection[str] = ()) -> sympy.Expr:
        """A formula of a table, in the network's species and parameters."""
        meanings = {}
        for symbol in formula.free_symbols - {TIME}:
            if symbol.name not in placeholders:
                own = sympy.Symbol(self.aliases.get(symbol.name, symbol.name))
                meanings[symbol] = self._written_out(own) / self.per_unit(own)
        return formula.xreplace(meanings)

    def with_parameters(self, values: Mapping[sympy.Symbol, sympy.Expr | float]) -> Model:
        """With these added, or put in place of the model's own."""
        network = self.network.replace(
            parameters={**self.network.parameters, **values},
            free_stoichiometry=not self.network.structural.keys().isdisjoint(values),
        )
        return replace(self, network=network)

    def _written_out(self, formula: sympy.Expr) -> sympy.Expr:
        outputs = self.network.outputs
        return formula.xreplace({s: outputs[s] for s in formula.free_symbols if s in outputs})


def read_model(
    path: Path,
    aliases: Mapping[str, str],
    given: Mapping[str, float],
    named: Collection[str],
    molecules_per_unit: float | None,
) -> Model:
    """The network of an SBML file, which may leave values to the tables.

    Args:
        path: The file.
        aliases: The mapping table.
        given: A value for each name that the tables always set.
        named: All that the tables set or read.
        molecules_per_unit: As for ``load``.
    """
    try:
        document = open_document(read_model_text(path))
        flatten(document, path.parent)
        model = document.getModel()
        for name, value in given.items():
            _give_value(model, aliases.get(name, name), value)
        _keep_default_compartment(model, named)
        ruled = frozenset(x.getVariable() for x in model.getListOfRules() if x.isAssignment())
        return Model(_network(document.toSBML(), path, molecules_per_unit), ruled, aliases)
    except SymscmError as error:
        raise SymscmError(f"{path.name}: {error}") from None


def _network(text: str, path: Path, molecules_per_unit: float | None) -> Network:
    try:
        return read_sbml(text, path, molecules_per_unit)
    except SymscmError:
        if molecules_per_unit is not None:
            raise
    # The likelihood does not rest on units, so a model in grams or in several units can be fitted.
    return read_sbml(text, path, 1.0)


def _give_value(model: libsbml.Model, name: str, value: float) -> None:
    """So that the model's other values can be computed, even where its own is absent or a dummy."""
    element = model.getParameter(name) or model.getCompartment(name)
    species = model.getSpecies(name)
    if element is not None and (math.isfinite(value) or math.isnan(declared_value(element))):
        setter = element.setValue if isinstance(element, libsbml.Parameter) else element.setSize
        setter(value if math.isfinite(value) else 1.0)
    elif species is not None and not (
        species.isSetInitialAmount() or species.isSetInitialConcentration()
    ):
        species.setInitialAmount(0.0)


def _keep_default_compartment(model: libsbml.Model, named: Collection[str]) -> None:
    """The reader takes Antimony's stand-in for the number 1, unless something assigns it."""
    name = "default_compartment"
    compartment = model.getCompartment(name)
    is_plain = compartment is not None and not (
        model.getInitialAssignment(name) or model.getRule(name)
    )
    if is_plain and name in named and compartment.getSize() == 1:
        assignment = model.createInitialAssignment()
        assignment.setSymbol(name)
        assignment.setMath(libsbml.parseL3Formula("1"))
