"""Lays generated code out as a person would."""

from __future__ import annotations

import subprocess

from symscm.runtime.errors import SymscmError


def tidy(source: str) -> str:
    """Merge and prune the imports, and lay the code out as the rest of the project is."""
    from ruff.__main__ import find_ruff_bin

    common = [
        "--isolated",
        "--no-cache",
        "--quiet",
        "--line-length=100",
        "--target-version=py311",
        "-",
    ]
    for command in (["check", "--fix-only", "--select", "I,F401"], ["format"]):
        done = subprocess.run(
            [find_ruff_bin(), *command, *common], input=source.encode(), capture_output=True
        )
        if done.returncode:
            raise SymscmError(f"ruff could not lay out the generated code: {done.stderr.decode()}")
        source = done.stdout.decode()
    return source
