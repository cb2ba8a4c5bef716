"""SBML to Network. Compartments, concentrations, rules and units are settled here, once."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import libsbml
import sympy

from symscm.io.sbml.document import open_document
from symscm.io.sbml.mathml import Lookup, MathReader
from symscm.io.sbml.units import declared_scale
from symscm.network import TIME, Event, Network, Reaction
from symscm.network.algebra import ONE, fresh_name
from symscm.network.elements import as_expression
from symscm.runtime.errors import SymscmError


def read_sbml(text: str, source: str, molecules_per_unit: float | None) -> Network:
    document = open_document(text)
    model = document.getModel()
    name = model.getId() if model.getId() not in ("", "__main") else PurePath(source).stem
    scale = molecules_per_unit or declared_scale(model)
    translator = _Translator(model, scale, set())
    network = translator.network(name, source)
    if translator.frozen:
        # A `do` could not reach a stoichiometry, so what one is computed from becomes a number.
        network = _Translator(model, scale, translator.frozen).network(name, source)
    return network


class _Translator:
    """In the Network a species' symbol is its count, so each use of a concentration is rewritten."""

    def __init__(self, model: libsbml.Model, scale: float, frozen: set[sympy.Symbol]) -> None:
        self.model = model
        self.math = MathReader(model)
        self.species = _by_id(model.getListOfSpecies())
        self.reactions = _by_id(model.getListOfReactions())
        self.constants = _by_id([*model.getListOfCompartments(), *model.getListOfParameters()])
        self.references = {
            reference.getId(): reference
            for reaction in self.reactions.values()
            for reference in (*reaction.getListOfReactants(), *reaction.getListOfProducts())
            if reference.isSetId()
        }
        self.rules = {r.getVariable(): r.getMath() for r in model.getListOfRules() if r.isSetMath()}
        self.initial = {
            item.getSymbol(): item.getMath()
            for item in model.getListOfInitialAssignments()
            if item.isSetMath()
        }
        self.set_by_events = {
            assignment.getVariable()
            for event in model.getListOfEvents()
            for assignment in event.getListOfEventAssignments()
        }
        self.taken = {*self.species, *self.reactions, *self.constants, *self.references}
        self.parameters: dict[sympy.Symbol, sympy.Expr] = {}
        self.inlined, self.frozen = frozenset(frozen), frozen
        self.meanings: dict[str, sympy.Expr] = {}
        self.pending: list[str] = []
        self.scale = ONE if scale == 1 else self._new_parameter("Omega", scale)

    def network(self, name: str, source: str) -> Network:
        amounts, outputs = {}, {}
        for key, element in self.species.items():
            if key in self.rules:
                outputs[sympy.Symbol(key)] = self.meaning(key) * self._per_unit(element)
            else:
                amounts[sympy.Symbol(key)] = self._initial_amount(element)
        for key, element in self.constants.items():
            if (
                sympy.Symbol(key) in self.inlined
                or key in self.rules
                and self._varies(self.meaning(key))
            ):
                outputs[sympy.Symbol(key)] = self.meaning(key)
            elif key in self.rules or key in self.initial or _has_value(element):
                self.meaning(key)
        reactions = [self._reaction(*item) for item in enumerate(self.reactions.values(), 1)]
        events = [self._event(*item) for item in enumerate(self.model.getListOfEvents(), 1)]
        if not reactions:
            raise SymscmError("The model has no reactions. Write its dynamics as reactions.")
        elements = self.species | self.constants
        return Network(
            name,
            reactions,
            amounts,
            self.parameters,
            boundary=[s for s in amounts if _is_fixed(self.species[s.name])],
            outputs=outputs,
            events=events,
            source=source,
            molecules_per_unit=float(self.parameters.get(self.scale, 1)),
            labels={k: e.getName() for k, e in elements.items() if e.getName() not in ("", k)},
        )

    def meaning(self, key: str) -> sympy.Expr:
        """What an identifier stands for inside a formula."""
        if key not in self.meanings:
            if key in self.pending:
                loop = ", ".join(self.pending[self.pending.index(key) :])
                raise SymscmError(f"The definition of {loop} is circular. Give one a number.")
            self.pending.append(key)
            meaning = self._find_meaning(key)
            self.meanings[key] = (
                self.parameters.pop(meaning) if meaning in self.inlined else meaning
            )
            self.pending.pop()
        return self.meanings[key]

    def _find_meaning(self, key: str) -> sympy.Expr:
        symbol = sympy.Symbol(key)
        if key in self.reactions:
            return self._rate(self.reactions[key])
        if key in self.rules:
            formula = self.math.number(self.rules[key], f"The rule for {key}", self.meaning)
            if key not in self.constants or self._varies(formula):
                return formula
            self.parameters[symbol] = formula
            return symbol
        if key in self.species:
            return symbol / self._per_unit(self.species[key])
        if key in self.references:
            if key in self.set_by_events:
                raise SymscmError(f"An event changes the stoichiometry {key}. Use two reactions.")
            return self._start(key, self.references[key].getStoichiometry(), "Stoichiometry")
        if key not in self.constants:
            raise SymscmError(f"A formula uses {key}, which is not declared. Declare it.")
        element = self.constants[key]
        if key == "default_compartment" and element.getSize() == 1 and key not in self.initial:
            return ONE  # Antimony's stand-in for no compartment
        self.meanings[key] = symbol  # its start may read a concentration that it is the volume of
        if isinstance(element, libsbml.Compartment):
            # Before Level 3 a size was optional, and simulators take 1.
            unset = math.nan if self.model.getLevel() > 2 else 1
            size = element.getSize() if element.isSetSize() else unset
            self.parameters[symbol] = self._start(key, size, "Compartment")
        else:
            value = element.getValue() if element.isSetValue() else math.nan
            self.parameters[symbol] = self._start(key, value, "Parameter")
        return symbol

    def _varies(self, formula: sympy.Expr) -> bool:
        return any(
            symbol == TIME
            or symbol.name in self.set_by_events
            or (symbol.name in self.species and not _is_fixed(self.species[symbol.name]))
            for symbol in formula.free_symbols
        )

    def _start(self, key: str, value: float, kind: str) -> sympy.Expr:
        if key in self.initial:
            role = f"The initial assignment to {key}"
            return self.math.number(self.initial[key], role, self.meaning).xreplace({TIME: 0})
        if math.isnan(value):
            raise SymscmError(f"{kind} {key} has no value. Give it one, as in {key} = 1.")
        return as_expression(value, f"{kind} {key}")

    def _volume(self, species: libsbml.Species) -> sympy.Expr:
        compartment = self.constants.get(species.getCompartment())
        if compartment is not None and compartment.getSpatialDimensionsAsDouble() == 0:
            return ONE
        return self.meaning(species.getCompartment())

    def _per_unit(self, species: libsbml.Species) -> sympy.Expr:
        """Molecules in one unit of what formulas mean by the species."""
        return self.scale * (ONE if species.getHasOnlySubstanceUnits() else self._volume(species))

    def _initial_amount(self, species: libsbml.Species) -> sympy.Expr:
        key = species.getId()
        if key in self.initial:
            value, per_unit = math.nan, self._per_unit(species)
        elif species.isSetInitialConcentration():
            value, per_unit = species.getInitialConcentration(), self.scale * self._volume(species)
        else:
            value = species.getInitialAmount() if species.isSetInitialAmount() else math.nan
            per_unit = self.scale
        return (self._start(key, value, "Species") * per_unit).xreplace({TIME: 0})

    def _new_parameter(self, name: str, value: float) -> sympy.Symbol:
        symbol = sympy.Symbol(fresh_name(name, self.taken))
        self.taken.add(symbol.name)
        self.parameters[symbol] = as_expression(value, f"Parameter {name}")
        return symbol

    def _rate(self, reaction: libsbml.Reaction) -> sympy.Expr:
        key, law = reaction.getId(), reaction.getKineticLaw()
        if law is None or not law.isSetMath():
            raise SymscmError(f"Reaction {_describe(reaction)} has no rate law. Give it one.")
        local = {}
        for parameter in law.getListOfParameters() or law.getListOfLocalParameters():
            if not parameter.isSetValue():
                raise SymscmError(
                    f"{parameter.getId()} in reaction {key} has no value. Give it one."
                )
            name = f"{key}_{parameter.getId()}"
            local[parameter.getId()] = self._new_parameter(name, parameter.getValue())
        role = f"The rate of reaction {_describe(reaction)}"
        return self.math.number(law.getMath(), role, _scope(local, self.meaning))

    def _reaction(self, position: int, reaction: libsbml.Reaction) -> Reaction:
        key = reaction.getId()
        reactants: dict[sympy.Symbol, float] = {}
        products: dict[sympy.Symbol, float] = {}
        sides = (reaction.getListOfReactants(), 1), (reaction.getListOfProducts(), -1)
        for references, side in sides:
            for reference in references:
                species = self.species.get(reference.getSpecies())
                if species is None:
                    raise SymscmError(f"Reaction {key} uses {reference.getSpecies()}. Declare it.")
                if species.getId() in self.rules:
                    if not _is_fixed(species):
                        raise SymscmError(
                            f"Both reaction {key} and a rule set {species.getId()}. Remove the "
                            "rule, or make it a boundary species."
                        )
                    continue
                count = self._stoichiometry(reference, species, key)
                table = reactants if side * count > 0 else products
                symbol = sympy.Symbol(species.getId())
                table[symbol] = table.get(symbol, 0) + abs(count)
        automatic = re.fullmatch(r"_J\d+", key) and f"r{position}" not in self.reactions
        name = f"r{position}" if automatic else key
        rate = self.scale * self.meaning(key)
        return Reaction(reactants, products, rate, name, reaction.getReversible())

    def _stoichiometry(self, reference: Any, species: libsbml.Species, reaction: str) -> float:
        role = f"The stoichiometry of {species.getId()} in reaction {reaction}"
        if reference.isSetStoichiometryMath():
            count = self.math.number(reference.getStoichiometryMath().getMath(), role, self.meaning)
        elif reference.isSetId():
            count = self.meaning(reference.getId())
        else:
            count = as_expression(reference.getStoichiometry(), role)
        if factor := species.getConversionFactor() or self.model.getConversionFactor():
            count *= self.meaning(factor)
        for _ in range(len(self.parameters) + 1):
            if not count.free_symbols or self._varies(count):
                break
            self.frozen |= count.free_symbols
            count = count.xreplace(self.parameters)
        if count.free_symbols:
            raise SymscmError(f"{role} changes over time. Make it constant.")
        return float(count)

    def _event(self, position: int, event: libsbml.Event) -> Event:
        name = event.getId() or f"event{position}"
        trigger = event.getTrigger()
        condition = self.math.read(trigger and trigger.getMath(), f"Event {name}", self.meaning)
        if isinstance(condition, sympy.Expr):
            condition = sympy.Ne(condition, 0)
        assignments = {}
        for assignment in event.getListOfEventAssignments():
            key = assignment.getVariable()
            value = self.math.number(assignment.getMath(), f"Event {name}", self.meaning)
            per_unit = self._per_unit(self.species[key]) if key in self.species else ONE
            assignments[sympy.Symbol(key)] = value * per_unit
        return Event(
            name,
            condition,
            assignments,
            fires_at_start=not trigger.getInitialValue(),
            persistent=trigger.getPersistent(),
            values_from_trigger=event.getUseValuesFromTriggerTime(),
        )


def _by_id(elements: Any) -> dict[str, Any]:
    for key, uses in Counter(element.getId() for element in elements).items():
        if uses > 1:
            raise SymscmError(f"{uses} elements have the id {key}. Rename all but one.")
    return {element.getId(): element for element in elements}


def _scope(local: Mapping[str, sympy.Expr], outer: Lookup) -> Lookup:
    return lambda name: local[name] if name in local else outer(name)


def _is_fixed(species: libsbml.Species) -> bool:
    return bool(species.getBoundaryCondition() or species.getConstant())


def _has_value(element: libsbml.Compartment | libsbml.Parameter) -> bool:
    value = element.getSize() if isinstance(element, libsbml.Compartment) else element.getValue()
    return math.isfinite(value)


def _describe(reaction: libsbml.Reaction) -> str:
    sides = (reaction.getListOfReactants(), reaction.getListOfProducts())
    scheme = " => ".join(" + ".join(item.getSpecies() for item in side) for side in sides)
    return f"{reaction.getId()} ({scheme.strip()})"
