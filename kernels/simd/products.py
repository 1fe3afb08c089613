"""Dot products in a register tile: four queries by three vectors of references.

The twelve sums stay in registers, and each step loads seven values for twelve multiply-adds. That fits the
sixteen registers of AVX2 and keeps both multipliers busy.
"""

from typing import Any

from firstsight.kernels.checks import Floats
from firstsight.kernels.jit import inlined
from firstsight.kernels.simd.lanes import WIDTH, broadcast, fma, keep_rolled, load, store

ROWS, COLUMNS = 4, 3

SPAN = COLUMNS * WIDTH
"""References in a tile: its `COLUMNS` vectors, each against `ROWS` queries."""

Row = tuple[Any, Any, Any]
Tile = tuple[Row, Row, Row, Row]


@inlined
def load_row(array: Floats, a: int, b: int, c: int) -> Row:
    return load(array, a), load(array, b), load(array, c)


@inlined
def store_row(array: Floats, at: int, row: Row) -> None:
    store(array, at, row[0])
    store(array, at + WIDTH, row[1])
    store(array, at + 2 * WIDTH, row[2])


@inlined
def row_sum(row: Row, other: Row) -> Row:
    return row[0] + other[0], row[1] + other[1], row[2] + other[2]


@inlined
def add_row(array: Floats, at: int, row: Row) -> None:
    store_row(array, at, row_sum(row, load_row(array, at, at + WIDTH, at + 2 * WIDTH)))


@inlined
def add_tile(array: Floats, at: int, tile: Tile) -> None:
    """Add to twelve consecutive vectors."""
    add_row(array, at, tile[0])
    add_row(array, at + 3 * WIDTH, tile[1])
    add_row(array, at + 6 * WIDTH, tile[2])
    add_row(array, at + 9 * WIDTH, tile[3])


@inlined
def _plus(row: Row, factor: Any, other: Row) -> Row:
    return fma(factor, other[0], row[0]), fma(factor, other[1], row[1]), fma(factor, other[2], row[2])


@inlined
def multiply_add(
    tile: Tile, queries: Floats, at: int, references: Floats, a: int, b: int, c: int, terms: int, hop: int
) -> Tile:
    """The tile plus `terms` products of packed queries, and references that lie `hop` apart."""
    for term in range(terms):
        step = term * WIDTH
        keep_rolled()
        values = load_row(references, a + term * hop, b + term * hop, c + term * hop)
        tile = (
            _plus(tile[0], broadcast(queries, at + step), values),
            _plus(tile[1], broadcast(queries, at + step + 1), values),
            _plus(tile[2], broadcast(queries, at + step + 2), values),
            _plus(tile[3], broadcast(queries, at + step + 3), values),
        )
    return tile
