"""Which cube does which tile."""

from __future__ import annotations

from typing import Any

from ..lang.positions import cluster, cube


def shared_out(count: Any) -> Any:
    """This cluster's share of so many pieces of work. A cube with no cluster is one by itself."""
    return range(cube.pos // cluster.size, count, max(cube.count // cluster.size, 1))


def in_bands(number: Any, rows: Any, columns: Any, height: int = 8) -> tuple[Any, Any]:
    """The row and column of a tile, in an order in which those that run together share what is in the cache."""
    band, place = divmod(number, height * columns)
    column, row = divmod(place, height) if band < rows // height else divmod(place, max(rows % height, 1))
    return band * height + row, columns - 1 - column if band % 2 else column
