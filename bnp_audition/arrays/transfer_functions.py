"""An array's measured transfer functions, stored as corrections to its free-field steering vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.utils.array_types import Array


@dataclass(frozen=True, eq=False)
class MeasuredTransferFunctions:
    """A table of corrections. They vary slowly with direction, so nearest-neighbor interpolation is sufficient."""

    directions: Array
    """The measured directions, as unit vectors of shape (directions, 3)."""
    frequencies: Array
    """The frequency of each bin in Hz, of shape (bins,)."""
    corrections: Array
    """The complex ratios of measured to free-field responses, of shape (directions, bins, microphones). Their mean
    squared magnitude over the microphones is 1."""

    def get_corrections(self, frequencies: Array) -> Array:
        """Return the corrections (directions, bins, microphones) nearest to `frequencies`, in Hz of shape (bins,)."""
        return self.corrections[:, abs(frequencies[:, None] - self.frequencies).argmin(axis=1)]

    def get_nearest_corrections(self, frequencies: Array, directions: Array) -> Array:
        """Return the corrections (bins, directions, microphones) nearest to each frequency and direction.

        `frequencies` is in Hz and has shape (bins,). `directions` has unit vectors of shape (directions, 3).
        """
        nearest_indices = np.argmax(directions @ self.directions.T, axis=1)
        return self.get_corrections(frequencies)[nearest_indices].transpose(1, 0, 2)


def normalize_corrections(ratios: Array) -> Array:
    """Return `ratios`, of shape (..., microphones), as complex64 with an RMS magnitude of 1 on the last axis."""
    ratios = np.where(ratios.any(axis=-1, keepdims=True), ratios, 1)  # a bin that is all zero gets no correction
    return (ratios / np.sqrt(np.mean(abs(ratios) ** 2, axis=-1, keepdims=True))).astype(np.complex64)
