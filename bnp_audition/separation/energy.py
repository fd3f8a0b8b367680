"""The total energy and the mean direction of a separated source."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bnp_audition.datatypes import AudioChunk, Direction
from bnp_audition.utils.angles import make_unit_vector
from bnp_audition.utils.array_types import Array

_MIN_DIRECTION_WEIGHT = 1e-100  # gives a source whose chunks are all silent a direction


@dataclass
class EnergyAccumulator:
    """Accumulates the energy and the direction of one source's audio chunks.

    Attributes:
        id: The source id.
        energy: The sum of the squared samples.
        weighted_direction_sum: The sum of the chunks' unit direction vectors, weighted by energy, of shape (3,).
    """

    id: int
    energy: float = 0.0
    weighted_direction_sum: Array = field(default_factory=lambda: np.zeros(3))

    @property
    def direction(self) -> Direction:
        """The energy-weighted mean direction of the chunks."""
        return Direction.from_vector(self.weighted_direction_sum)

    def add_chunk(self, chunk: AudioChunk) -> None:
        """Add the energy and the direction of `chunk`."""
        samples = chunk.samples.astype(float)
        energy = float(samples @ samples)
        self.energy += energy
        direction = make_unit_vector(chunk.source.azimuth_deg, chunk.source.elevation_deg)
        self.weighted_direction_sum += (energy + _MIN_DIRECTION_WEIGHT) * direction


class SourceEnergies:
    """One `EnergyAccumulator` for each source that has had a chunk."""

    def __init__(self) -> None:
        self._accumulators: dict[int, EnergyAccumulator] = {}

    def add_chunks(self, chunks: Iterable[AudioChunk]) -> None:
        """Add each of `chunks` to the accumulator of its source."""
        for chunk in chunks:
            if chunk.source.id not in self._accumulators:
                self._accumulators[chunk.source.id] = EnergyAccumulator(chunk.source.id)
            self._accumulators[chunk.source.id].add_chunk(chunk)

    def rank_sources(self) -> list[EnergyAccumulator]:
        """Return the accumulators, highest energy first."""
        return sorted(self._accumulators.values(), key=lambda accumulator: -accumulator.energy)
