"""Network to SBML Level 3 Version 2, such that ``load`` gives the same dynamics back."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import libsbml
import sympy

from symscm.network import TIME, Event, Network, Reaction
from symscm.network.algebra import FUNCTIONS, ONE, fresh_name
from symscm.runtime.errors import SymscmError
from symscm.storage import write_whole

_SPELLINGS = {"log": "ln", "absolute": "abs", "ceil": "ceiling", "minimum": "min", "maximum": "max"}
_RELATIONS = {"Lt": "lt", "Le": "leq", "Gt": "gt", "Ge": "geq", "Eq": "eq", "Ne": "neq"}
_KINDS = {
    sympy.Add: "plus",
    sympy.Mul: "times",
    sympy.Pow: "function_power",
    sympy.Piecewise: "function_piecewise",
    **{getattr(sympy, name): f"logical_{name}" for name in ("And", "Or", "Xor", "Not")},
    **{getattr(sympy, name): f"relational_{kind}" for name, kind in _RELATIONS.items()},
    **{
        function: "function_" + _SPELLINGS.get(name, re.sub("^a", "arc", name))
        for function, name in FUNCTIONS.items()
    },
}


def _tree(formula: sympy.Basic) -> libsbml.ASTNode:
    if isinstance(formula, sympy.sign):
        formula = sympy.Piecewise((1, formula.args[0] > 0), (-1, formula.args[0] < 0), (0, True))
    if isinstance(formula, sympy.ITE):
        formula = formula.to_nnf(simplify=False)
    node = libsbml.ASTNode()
    if formula.is_Symbol:
        node.setType(libsbml.AST_NAME_TIME if formula == TIME else libsbml.AST_NAME)
        node.setName(formula.name)
    elif isinstance(formula, sympy.logic.boolalg.BooleanAtom):
        node.setType(libsbml.AST_CONSTANT_TRUE if formula else libsbml.AST_CONSTANT_FALSE)
    elif not formula.args:
        node.setValue(float(formula))
    else:
        node.setType(getattr(libsbml, f"AST_{_KINDS[formula.func].upper()}"))
        arguments = formula.args
        if isinstance(formula, sympy.Piecewise):
            arguments = [part for piece in arguments for part in piece.args]
        for argument in arguments:
            node.addChild(_tree(argument))
    return node


def _set(element: Any, **attributes: Any) -> Any:
    for name, value in attributes.items():
        if getattr(element, f"set{name}")(value) != libsbml.LIBSBML_OPERATION_SUCCESS:
            raise SymscmError(
                f"SBML does not allow the name {value!r}. Use letters, digits and underscores."
            )
    return element


def save(network: Network, path: str | os.PathLike[str]) -> Path:
    """Write the network as SBML, in its original substance unit. An existing file is never replaced."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".xml", ".sbml"):
        raise SymscmError(f"{target}: SBML needs the ending .xml or .sbml.")
    if target.exists():
        raise SymscmError(f"{target} exists already. Remove it, or choose another name.")
    document = libsbml.SBMLDocument(3, 2)
    _Writer(network, document.createModel()).write()
    write_whole(target, libsbml.writeSBMLToString(document).encode())
    return target


class _Writer:
    def __init__(self, network: Network, model: libsbml.Model) -> None:
        self.network, self.model = network, model
        self.taken = {symbol.name for symbol in (*network.values, *network.outputs)}
        self.scale = network.scale or (
            ONE if network.molecules_per_unit == 1 else sympy.Float(network.molecules_per_unit)
        )
        self.labels = dict(network.labels)

    def math(self, formula: sympy.Basic, in_molecules: bool = False) -> libsbml.ASTNode:
        formula = formula.xreplace(
            {s: self.scale * s for s in formula.free_symbols if s in self.network.species}
        )
        formula = formula / self.scale if in_molecules else formula
        return _tree(
            formula.xreplace({self.network.scale: sympy.Float(self.network.molecules_per_unit)})
        )

    def identifier(self, name: str) -> str:
        name = fresh_name(
            name if libsbml.SyntaxChecker.isValidSBMLSId(name) else "element", self.taken
        )
        self.taken.add(name)
        return name

    def write(self) -> None:
        network, model = self.network, self.model
        _set(
            model,
            Id=self.identifier(network.name),
            Name=network.name,
            SubstanceUnits="amount",
            ExtentUnits="amount",
        )
        unit = _set(model.createUnitDefinition(), Id="amount").createUnit()
        _set(
            unit,
            Kind=libsbml.UNIT_KIND_ITEM,
            Exponent=1,
            Scale=0,
            Multiplier=network.molecules_per_unit,
        )
        self._values()
        for symbol, formula in network.outputs.items():
            _set(model.createParameter(), Id=symbol.name, Constant=False)
            _set(model.createAssignmentRule(), Variable=symbol.name, Math=self.math(formula))
        for reaction in network.reactions:
            self._reaction(reaction)
        for event in network.events:
            self._event(event)

    def _values(self) -> None:
        network, model = self.network, self.model
        cell = self.identifier("default_compartment")
        _set(model.createCompartment(), Id=cell, Size=1, Constant=True, SpatialDimensions=3)
        set_by_events = {symbol for event in network.events for symbol in event.assignments}
        for symbol, formula in {**network.species, **network.parameters}.items():
            value, is_species = network.values[symbol], symbol in network.species
            if is_species:
                element = _set(
                    model.createSpecies(),
                    Compartment=cell,
                    InitialAmount=value / network.molecules_per_unit,
                    HasOnlySubstanceUnits=True,
                )
                _set(element, BoundaryCondition=symbol in network.boundary, Constant=False)
            elif symbol != network.scale:
                element = _set(
                    model.createParameter(), Value=value, Constant=symbol not in set_by_events
                )
            else:
                continue
            _set(element, Id=symbol.name, Name=self.labels.get(symbol.name, ""))
            if formula.free_symbols - {network.scale}:
                _set(
                    model.createInitialAssignment(),
                    Symbol=symbol.name,
                    Math=self.math(formula, is_species),
                )

    def _reaction(self, reaction: Reaction) -> None:
        element = self.model.createReaction()
        _set(element, Id=self.identifier(reaction.name), Reversible=reaction.reversible)
        creators = element.createReactant, element.createProduct
        for side, create in zip((reaction.reactants, reaction.products), creators, strict=True):
            for species, count in side.items():
                _set(create(), Species=species.name, Stoichiometry=float(count), Constant=True)
        read = reaction.rate.free_symbols - {*reaction.reactants, *reaction.products}
        for name in sorted(species.name for species in read if species in self.network.species):
            _set(element.createModifier(), Species=name)
        _set(element.createKineticLaw(), Math=self.math(reaction.rate, True))

    def _event(self, event: Event) -> None:
        element = _set(self.model.createEvent(), Id=self.identifier(event.name))
        _set(element, UseValuesFromTriggerTime=event.values_from_trigger)
        trigger = _set(element.createTrigger(), Math=self.math(event.trigger))
        _set(trigger, InitialValue=not event.fires_at_start, Persistent=event.persistent)
        for symbol, formula in event.assignments.items():
            value = self.math(formula, symbol in self.network.species)
            _set(element.createEventAssignment(), Variable=symbol.name, Math=value)
