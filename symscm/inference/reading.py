"""From a user's data to the tables that a fit takes."""

from __future__ import annotations

from collections.abc import Mapping

from symscm.inference.cells.table import SnapshotTable
from symscm.inference.data import Source, read_cells
from symscm.inference.tables import Table
from symscm.network import Network
from symscm.runtime.measurement import Measurement


def read_tables(
    network: Network, data: Source, measurements: Mapping[str, Measurement] | None
) -> list[Table]:
    return [SnapshotTable(read_cells(network, data, measurements))]
