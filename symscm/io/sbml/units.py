"""How many molecules one substance unit of a model holds."""

from __future__ import annotations

import libsbml

from symscm.runtime.errors import SymscmError

AVOGADRO = 6.02214076e23
_MOLECULES = {"mole": AVOGADRO, "avogadro": AVOGADRO, "item": 1.0, "dimensionless": 1.0}
_REMEDY = "Give molecules_per_unit: the molecules in one unit, or 1 to keep the model's numbers."


def declared_scale(model: libsbml.Model) -> float:
    """The scale of the species that react. An undeclared unit means counts."""
    reacting = {
        reference.getSpecies()
        for reaction in model.getListOfReactions()
        for reference in (*reaction.getListOfReactants(), *reaction.getListOfProducts())
    }
    default = model.getSubstanceUnits() if model.getLevel() > 2 else "substance"
    scales: dict[float, str] = {}
    for species in model.getListOfSpecies():
        unit = species.getSubstanceUnits() or default
        if species.getId() in reacting and not species.getBoundaryCondition():
            scales.setdefault(_scale(model, unit, species.getId()), species.getId())
    if len(scales) > 1:
        first, second, *_ = scales.values()
        raise SymscmError(f"Species {first} and {second} have different substance units. {_REMEDY}")
    return next(iter(scales), 1.0)


def _scale(model: libsbml.Model, unit: str, species: str) -> float:
    definition = model.getUnitDefinition(unit)
    if definition is None:
        factors = [] if unit in ("", "substance") else [(unit, 1.0, 1.0)]
    else:
        factors = [
            (
                libsbml.UnitKind_toString(part.getKind()),
                part.getMultiplier() * 10.0 ** part.getScale(),
                part.getExponentAsDouble(),
            )
            for part in definition.getListOfUnits()
        ]
    scale = 1.0
    for kind, multiplier, exponent in factors:
        if kind not in _MOLECULES:
            raise SymscmError(
                f"Species {species} has {kind} in its unit, which is no count. {_REMEDY}"
            )
        scale *= (_MOLECULES[kind] * multiplier) ** exponent
    return float(f"{scale:.12g}")
