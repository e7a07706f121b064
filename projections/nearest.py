"""Finds the vectors that point most nearly the same way as another."""

from collections.abc import Sequence
from typing import Any

import numpy

_COMPARED = 500_000  # numbers that a search multiplies, whatever the count of vectors
_SLICE = 10_000  # vectors that are converted at once


class Vectors:
    """Vectors of signed bytes, with rising ids.

    A search goes through one bit for each dimension, which says on which side of the mean a vector lies. It then
    compares in full only the vectors whose bits agree best with the query's.
    """

    def __init__(self, dimensions: int) -> None:
        self.count, self._dimensions = 0, dimensions
        self._ids: Any = numpy.empty(0, numpy.int64)
        self._values: Any = numpy.empty((0, dimensions), numpy.int8)
        self._mean: Any = numpy.zeros(dimensions, numpy.float32)
        self._bits: Any = self._bits_of(self._values)

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        return self.count * self._dimensions

    def ids(self) -> Any:
        return self._ids[: self.count]

    def rows(self, start: int) -> list[tuple[int, bytes]]:
        return list(zip(self.ids()[start:].tolist(), map(bytes, self._values[start : self.count]), strict=True))

    def replace(self, start: int, rows: Sequence[tuple[int, bytes]]) -> None:
        """All from that place on."""
        end = self.count = start + len(rows)
        if grows := end > len(self._ids):
            room = end + end // 4
            self._ids = numpy.resize(self._ids, room)
            self._values = numpy.resize(self._values, (room, self._dimensions))
            self._bits = numpy.empty((len(self._bits), room), numpy.uint64)
        self._ids[start:end] = [row[0] for row in rows]
        self._values[start:end] = as_table([row[1] for row in rows], self._dimensions)
        if grows:
            self._mean, start = self._values[:end].mean(axis=0, dtype=numpy.float32), 0
        for first in range(start, end, _SLICE):
            last = min(first + _SLICE, end)
            self._bits[:, first:last] = self._bits_of(self._values[first:last])

    def nearest(self, vector: bytes, least: int) -> list[int]:
        """The ids of at least that many, if there are so many: the nearest first, and of equals the newest."""
        query, places = as_table([vector], self._dimensions), numpy.arange(self.count)
        if self.count > (most := max(least, _COMPARED // self._dimensions)):
            apart = numpy.zeros(self.count, numpy.int32)
            for row, bits in zip(self._bits, self._bits_of(query), strict=True):
                apart += numpy.bitwise_count(row[: self.count] ^ bits)
            places = numpy.argpartition((apart.astype(numpy.int64) << 32) - places, most)[:most]
        return self._ids[places[numpy.lexsort((-places, -_cosines(self._values[places], query[0])))]].tolist()

    def _bits_of(self, values: Any) -> Any:
        """A row for each 64 dimensions, so that a search reads memory in order."""
        packed = numpy.packbits(values > self._mean, axis=1)
        return numpy.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)]).view(numpy.uint64).T


def as_table(vectors: Sequence[bytes], dimensions: int) -> Any:
    return numpy.frombuffer(b"".join(vectors), numpy.int8).reshape(len(vectors), dimensions)


def cosines(vectors: Sequence[bytes], query: bytes) -> list[float]:
    return _cosines(as_table(vectors, len(query)), as_table([query], len(query))[0]).tolist()


def _cosines(table: Any, query: Any) -> Any:
    table, query = table.astype(numpy.float32), query.astype(numpy.float32)
    lengths = numpy.sqrt(numpy.einsum("ij,ij->i", table, table) * (query * query).sum())
    return numpy.einsum("ij,j->i", table, query) / numpy.maximum(lengths, 1)  # `@` would start BLAS's threads
