"""A network's generated simulator and rate equations, which need no derivation."""

from __future__ import annotations

from types import ModuleType

from symscm.codegen.importing import LIBRARY_RUNTIME, import_generated
from symscm.network import Network
from symscm.runtime.caching import keep_compiled_code_in
from symscm.runtime.equations import Equations
from symscm.runtime.errors import SymscmError
from symscm.storage import cache_entry

keep_compiled_code_in(cache_entry)


def check_network(network: object) -> None:
    if not isinstance(network, Network):
        raise SymscmError(f"{network!r} is not a Network. Read it with symscm.load first.")


def module_key(network: Network) -> str:
    check_network(network)
    return network.fingerprint[:24]


def simulator_of(network: Network) -> ModuleType:
    """The network's gillespie.py, on the library's own runtime."""

    def source() -> str:
        from symscm.codegen.simulator import simulator_source

        return simulator_source(network, LIBRARY_RUNTIME)

    return import_generated(module_key(network), "gillespie", source)


def equations_of(network: Network) -> Equations:
    return simulator_of(network).NETWORK
