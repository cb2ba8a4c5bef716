"""Where compiled code is kept, and which build of the runtime it belongs to."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

_HOME = Path(__file__).parent
_find_folder: Callable[[str], Path] = (_HOME / "__pycache__").joinpath


def cache_folder(name: str) -> Path:
    """The folder for one piece of compiled code. It may not exist yet, or not be writable."""
    return _find_folder(name)


def keep_compiled_code_in(find_folder: Callable[[str], Path]) -> None:
    """A generated package uses its own ``__pycache__``. The library has a cache for each user."""
    global _find_folder
    _find_folder = find_folder


@functools.cache
def runtime_checksum() -> str:
    """A hash of the runtime's source, the same on every machine that has this build."""
    digest = hashlib.sha256()
    for source in sorted(_HOME.rglob("*.py"), key=Path.as_posix):
        digest.update(source.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]
