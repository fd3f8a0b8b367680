"""Trace normalization and diagonal loading, which the cACGMM and the MVDR kernels apply before inverting a matrix."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.jit import helper
from bnp_audition.utils.array_types import Array

EPSILON = np.float32(1e-20)
"""Keeps denominators positive in digital silence."""


@helper
def fill_traces(matrices: Array, traces: Array) -> None:
    """Fill `traces` (bins,) with the traces of the packed `matrices` (M², bins)."""
    microphone_count = round(math.sqrt(len(matrices)))
    for f in range(len(traces)):
        traces[f] = 0
    for m in range(microphone_count):
        for f in range(len(traces)):
            traces[f] += matrices[m * microphone_count + m, f]


@helper
def regularize_matrices(matrices: Array, traces: Array, diagonal_loading: float, scratch: Array) -> None:
    """Replace each matrix A with (M / trace) A + diagonal_loading I.

    Args:
        matrices: Packed matrices of shape (M², bins), changed in place.
        traces: The traces to normalize by, of shape (bins,).
        diagonal_loading: The value added to the diagonal after normalization.
        scratch: Work space of shape (bins,).
    """
    microphone_count = round(math.sqrt(len(matrices)))
    bin_count = matrices.shape[1]
    for f in range(bin_count):
        scratch[f] = np.float32(microphone_count) / (traces[f] + EPSILON)
    for entry in range(microphone_count * microphone_count):
        offset = np.float32(diagonal_loading if entry % (microphone_count + 1) == 0 else 0)
        for f in range(bin_count):
            matrices[entry, f] = matrices[entry, f] * scratch[f] + offset
