"""Networks from bundled examples, Antimony and SBML."""

from __future__ import annotations

import contextlib
import hashlib
import math
import numbers
import os
import pickle
from pathlib import Path

from symscm.io.examples import EXAMPLES
from symscm.network import Network
from symscm.runtime.errors import SymscmError
from symscm.runtime.progress import waiting
from symscm.storage import cache_folder, write_whole

MAX_FILE_BYTES = 50_000_000


def load(source: str | os.PathLike[str], molecules_per_unit: float | None = None) -> Network:
    """Read a bundled example by name, or an Antimony (.ant) or SBML (.xml, .sbml) file.

    ``molecules_per_unit`` is the number of molecules in one of the model's substance units. By
    default it follows from the declared unit, and undeclared amounts are counts.
    """
    scale = molecules_per_unit
    if scale is not None and not (isinstance(scale, numbers.Real) and 0 < scale < math.inf):
        raise SymscmError(f"molecules_per_unit is {scale!r}. Give a positive number.")
    if isinstance(source, str) and source in EXAMPLES:
        if scale not in (None, 1):
            raise SymscmError(f"The example {source} is in counts. Leave molecules_per_unit out.")
        return EXAMPLES[source]()
    path = Path(source).expanduser()
    content = _content(path)
    key = hashlib.sha256(repr((path.name, scale)).encode() + content).hexdigest()[:32]
    cached = cache_folder() / f"{key}.network"
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
        return pickle.loads(cached.read_bytes())
    network = _read(path, content, scale)
    if b"import" not in content:  # what a file imports may change while the file does not
        with contextlib.suppress(SymscmError):  # a full cache only makes the next load slower
            write_whole(cached, pickle.dumps(network))
    return network


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise SymscmError(
            f"There is no file {path}. Give the path of an .ant, .xml or .sbml file, "
            f"or one of the examples: {', '.join(EXAMPLES)}."
        )
    if path.suffix.lower() not in (".ant", ".txt", ".xml", ".sbml"):
        raise SymscmError(
            f"{path}: the ending must be .ant for Antimony, or .xml or .sbml for SBML."
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SymscmError(
            f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Model a part."
        )
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SymscmError(f"Cannot read {path}: {error.strerror}.") from None
    if not content.strip():
        raise SymscmError(f"{path} is empty. Save the model in it again.")
    return content


@waiting("Reading the model")
def _read(path: Path, content: bytes, scale: float | None) -> Network:
    from symscm.io.sbml.reading import read_sbml  # libSBML and sbmlmath take a second to import

    try:
        if b"\0" in content:
            raise SymscmError("This is not UTF-8 text. Save the model as UTF-8, uncompressed.")
        # Both languages keep other characters to comments and display names.
        text = content.decode("utf-8-sig", errors="replace")
        if path.suffix.lower() in (".ant", ".txt"):
            from symscm.io.antimony import antimony_to_sbml

            text = antimony_to_sbml(text, path.parent)
        return read_sbml(text, path.name, scale)
    except SymscmError as error:
        raise SymscmError(f"{path}: {error}") from None
    except RecursionError:
        raise SymscmError(f"{path}: A formula or a chain of rules nests too deeply.") from None
