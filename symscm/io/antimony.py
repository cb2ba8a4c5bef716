"""Antimony to SBML, refusing the mistakes that the antimony library lets pass."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
import re
import threading
from collections import Counter
from pathlib import Path

from symscm.runtime.errors import SymscmError

MAX_BRACKET_DEPTH = 100
MAX_LINE_LENGTH = 20_000
MAX_ANTIMONY_REACTIONS = 10_000  # the library's time grows with the square of this
MAX_DEFINITION_CHAINS = 5_000_000  # it walks every one of them, to look for loops
_DEFINITION = re.compile(r"\b(\w+)[ \t]*:?=(?![=>])([^;\n]*)")
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|```.*?```|"[^"\n]*"|(?://|#)[^\n]*', re.DOTALL)
_LABEL = re.compile(r"(?:^|;)[ \t]*(\w+)[ \t]*(?:in[ \t]+\w+[ \t]*)?:(?!=)", re.MULTILINE)
_MODULE_START = re.compile(r"^\s*(?:model|module)\b", re.MULTILINE)
_LIBRARY_STATE = threading.Lock()


def antimony_to_sbml(text: str, folder: Path) -> str:
    """The main model as SBML. Imports are looked up in ``folder``."""
    try:
        import antimony
    except ImportError:
        raise SymscmError(
            "Reading Antimony needs the antimony package, which has no build for this platform. "
            "Convert the model to SBML elsewhere."
        ) from None
    # Text pasted from a page or a document has no-break spaces, and Windows has its own line ends.
    text = "\n".join(text.replace("\xa0", " ").splitlines()) + "\n"
    _check_text(_COMMENT_OR_STRING.sub(lambda match: "\n" * match[0].count("\n"), text))
    with _LIBRARY_STATE:
        antimony.clearPreviousLoads()
        antimony.clearDirectories()
        antimony.addDirectory(str(folder))
        if antimony.loadAntimonyString(text) < 0:
            cause = antimony.getLastError().replace("Error in model string, l", "L")
            raise SymscmError(" ".join(cause.split()))
        main = antimony.getMainModuleName()
        others = [m for m in antimony.getModuleNames() if m != main and antimony.getNumReactions(m)]
        if others and "<comp:submodel" not in antimony.getCompSBMLString(main):
            raise SymscmError(
                f"Statements outside model {others[0]} would replace it. "
                "Move them before its 'end'."
                if main == "__main"
                else f"Model {others[0]} is not used by model {main}. Keep one model in a file."
            )
        return str(antimony.getSBMLString(main))


def _check_text(code: str) -> None:
    if code.lstrip().startswith("<"):
        raise SymscmError("This is XML, not Antimony. If it is SBML, give it the ending .xml.")
    for number, line in enumerate(code.split("\n"), 1):
        if not line.isascii():
            character = next(character for character in line if not character.isascii())
            raise SymscmError(
                f"Line {number}: Antimony allows {character!r} only in comments and display "
                "names. Use plain letters, digits and signs."
            )
        if len(line) > MAX_LINE_LENGTH:
            raise SymscmError(
                f"Line {number} is over {MAX_LINE_LENGTH:,} characters long. Split it."
            )
        depths = itertools.accumulate(1 if c == "(" else -1 for c in line if c in "()")
        if max(depths, default=0) > MAX_BRACKET_DEPTH:
            raise SymscmError(
                f"Line {number} nests over {MAX_BRACKET_DEPTH} brackets. Simplify it."
            )
    if code.count("=>") + code.count("->") > MAX_ANTIMONY_REACTIONS:
        raise SymscmError(
            f"Antimony files are limited to {MAX_ANTIMONY_REACTIONS:,} reactions. "
            "Use SBML or Python."
        )
    if _chains_of_definitions(code) > MAX_DEFINITION_CHAINS:
        raise SymscmError(
            "Its rules refer to each other along too many routes to read. Simplify them."
        )
    for module in _MODULE_START.split(code):
        for label, uses in Counter(_LABEL.findall(module)).items():
            if uses > 1:
                raise SymscmError(
                    f"{label} labels {uses} statements, and only the last would count. Rename one."
                )


def _chains_of_definitions(code: str) -> int:
    uses = {
        name: re.findall(r"[A-Za-z_]\w*", formula) for name, formula in _DEFINITION.findall(code)
    }
    chains: dict[str, int] = {}
    with contextlib.suppress(graphlib.CycleError):  # the library names a loop
        for name in graphlib.TopologicalSorter(uses).static_order():
            chains[name] = 1 + sum(chains[used] for used in uses.get(name, ()))
    return sum(chains.values())
