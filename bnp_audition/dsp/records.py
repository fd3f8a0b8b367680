"""Typed records for Numba kernels.

A record type is declared once, as a dataclass. mypy checks the kernels against that class, and its NumPy structured
dtype is derived from the same annotations. Unlike a `jitclass`, a structured array works with Numba's disk cache.

A field is a `bool`, an `int`, a `float`, or `Annotated[Array, shape]` for a float64 array of fixed shape.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Protocol, cast, get_args, get_origin, get_type_hints, overload

import numpy as np

_SCALAR_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64}


class RecordArray[Record](Protocol):
    """A one-dimensional structured array. Its elements are mutable views with the attributes of `Record`."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Record]: ...

    @overload
    def __getitem__(self, index: int, /) -> Record: ...

    @overload
    def __getitem__(self, index: slice, /) -> RecordArray[Record]: ...

    def tolist(self) -> list[tuple[Any, ...]]: ...


@functools.cache
def _make_dtype(record_type: type) -> np.dtype[Any]:
    """Return the structured dtype for the annotations of `record_type`, with attribute access in Python too."""
    fields: list[tuple[Any, ...]] = []
    for name, annotation in get_type_hints(record_type, include_extras=True).items():
        if get_origin(annotation) is Annotated:
            _, shape = get_args(annotation)
            fields.append((name, np.float64, shape))
        else:
            fields.append((name, _SCALAR_DTYPES[annotation]))
    return np.dtype((np.record, np.dtype(fields, align=True)))


def make_records[Record](record_type: type[Record], count: int) -> RecordArray[Record]:
    """Return an array of `count` records of `record_type`, in which every field is zero."""
    return cast("RecordArray[Record]", np.zeros(count, _make_dtype(cast(type, record_type))))


def read_records[Record](record_type: type[Record], records: RecordArray[Record]) -> Iterator[Record]:
    """Yield `records` as instances of the dataclass `record_type`, which Python reads much faster than array views."""
    return itertools.starmap(record_type, records.tolist())
