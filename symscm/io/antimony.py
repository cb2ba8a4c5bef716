"""Antimony to SBML, refusing the mistakes that the antimony library lets pass."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
import re
import tempfile
import threading
from collections import Counter
from pathlib import Path
from types import ModuleType

import libsbml

from symscm.io.files import read_model_text
from symscm.io.sbml.document import check_supported, open_document
from symscm.io.sbml.submodels import flatten
from symscm.io.sbml.variation import check_no_variation
from symscm.runtime.errors import SymscmError

MAX_BRACKET_DEPTH = 100
MAX_LINE_LENGTH = 20_000
MAX_ANTIMONY_REACTIONS = 10_000  # the library's time grows with the square of this
MAX_DEFINITION_CHAINS = 5_000_000  # it walks every one of them, to look for loops
MAX_DEFINITION_DEPTH = 200  # its time grows with the cube of this
_DEFINITION = re.compile(r"\b(\w+)[ \t]*:?=(?![=>])([^;\n]*)")
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|```.*?```|"[^"\n]*"|(?://|#)[^\n]*', re.DOTALL)
_IMPORT_OR_COMMENT = re.compile(
    rf'\bimport[ \t]*"(?P<file>[^"\n]*)"[ \t]*;?|{_COMMENT_OR_STRING.pattern}', re.DOTALL
)
_MAIN_MARK = re.compile(r"\b(model|module)[ \t]*\*")
_LABEL = re.compile(r"(?:^|;)[ \t]*(\w+)[ \t]*(?:in[ \t]+\w+[ \t]*)?:(?!=)", re.MULTILINE)
_MODULE_START = re.compile(r"^\s*(?:model|module)\b", re.MULTILINE)
_LIBRARY_STATE = threading.Lock()


def antimony_to_sbml(text: str, path: Path) -> str:
    """The main model of the file at ``path`` as SBML. An import is found beside the importing file."""
    try:
        import antimony
    except ImportError:
        raise SymscmError(
            "Reading Antimony needs the antimony package, which has no build for this platform. "
            "Convert the model to SBML elsewhere."
        ) from None
    with tempfile.TemporaryDirectory(prefix="symscm-") as scratch, _LIBRARY_STATE:
        source = _Source(Path(scratch))
        source.include(text, path.resolve())
        text = "\n".join(source.lines) + "\n"
        try:
            _check_text(_COMMENT_OR_STRING.sub(lambda match: "\n" * match[0].count("\n"), text))
            return _translate(antimony, text)
        except SymscmError as error:
            raise SymscmError(source.with_true_lines(str(error))) from None


class _Source:
    """A file with its imports written out, so that every check sees the whole model.

    The library's own import prefers a file in the working folder to the one beside the model.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.lines: list[str] = []
        self._origins: list[str] = []
        self._files: list[Path] = []

    def include(self, text: str, path: Path) -> None:
        where = f" of {path.name}" if self._files else ""
        self._files.append(path)
        # Text pasted from a page or a document has no-break spaces.
        text = "\n".join(text.replace("\xa0", " ").splitlines())
        if where:  # only the first file says which model is the main one
            text = _MAIN_MARK.sub(r"\1 ", text)
        number = 1
        for at, piece in enumerate(_split_at_imports(text)):
            if at % 2:
                self._import(path.parent / piece, f"Line {number}{where}")
                continue
            lines = piece.split("\n")
            self.lines += lines
            self._origins += [f"{number + offset}{where}" for offset in range(len(lines))]
            number += len(lines) - 1

    def _import(self, path: Path, origin: str) -> None:
        if path.resolve() in self._files:
            return
        if not path.is_file():
            raise SymscmError(f"{origin} imports {path.name}. Put that file beside the model.")
        try:
            text = read_model_text(path)
            if text.lstrip().startswith("<"):
                self._import_sbml(text, path.resolve())
                return
        except SymscmError as error:
            raise SymscmError(f"{path.name}: {error}") from None
        self.include(text, path.resolve())

    def _import_sbml(self, text: str, path: Path) -> None:
        """Leave the import to the library, but of a checked, flat copy."""
        document = open_document(text)
        check_no_variation(document.getModel())
        flatten(document, path.parent)
        check_supported(document.getModel())
        copy = self.scratch / f"{len(self._files)}.xml"
        libsbml.writeSBMLToFile(document, str(copy))
        self._files.append(path)
        self.lines.append(f'import "{copy.as_posix()}"')
        self._origins.append(f"1 of {path.name}")

    def with_true_lines(self, message: str) -> str:
        def origin(match: re.Match[str]) -> str:
            return f"Line {self._origins[min(int(match[1]), len(self._origins)) - 1]}"

        return re.sub(r"^Line (\d+)", origin, message)


def _split_at_imports(text: str) -> list[str]:
    """Code and the name of an imported file, in turn."""
    pieces, start = [], 0
    for match in _IMPORT_OR_COMMENT.finditer(text):
        if match["file"] is not None:
            pieces += [text[start : match.start()], match["file"]]
            start = match.end()
    return [*pieces, text[start:]]


def _translate(antimony: ModuleType, text: str) -> str:
    antimony.clearPreviousLoads()
    if antimony.loadAntimonyString(text) < 0:
        cause = antimony.getLastError().replace("Error in model string, l", "L")
        raise SymscmError(" ".join(cause.split()))
    main = antimony.getMainModuleName()
    others = [
        name
        for name in antimony.getModuleNames()
        if name != main
        and (antimony.getNumReactions(name) or "<rateRule" in antimony.getSBMLString(name))
    ]
    if others and "<comp:submodel" not in antimony.getCompSBMLString(main):
        raise SymscmError(
            f"Statements outside model {others[0]} would replace it. Move them before its 'end'."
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
    _check_definitions(code)
    for module in _MODULE_START.split(code):
        for label, uses in Counter(_LABEL.findall(module)).items():
            if uses > 1:
                raise SymscmError(
                    f"{label} labels {uses} statements, and only the last would count. Rename one."
                )


def _check_definitions(code: str) -> None:
    uses = {
        name: re.findall(r"[A-Za-z_]\w*", formula) for name, formula in _DEFINITION.findall(code)
    }
    chains: dict[str, int] = {}
    depths: dict[str, int] = {}
    with contextlib.suppress(graphlib.CycleError):  # the library names a loop
        for name in graphlib.TopologicalSorter(uses).static_order():
            chains[name] = 1 + sum(chains[used] for used in uses.get(name, ()))
            depths[name] = 1 + max((depths[used] for used in uses.get(name, ())), default=0)
    if sum(chains.values()) > MAX_DEFINITION_CHAINS:
        raise SymscmError(
            "Its rules refer to each other along too many routes to read. Simplify them."
        )
    if max(depths.values(), default=0) > MAX_DEFINITION_DEPTH:
        raise SymscmError(f"A chain of its rules is over {MAX_DEFINITION_DEPTH} long. Shorten it.")
