"""Spatial whitening of spectra in split-complex format.

In split-complex format, the real and imaginary parts are separate float32 planes along an axis of length 2, indexed
by `REAL` and `IMAG`. This lets the compiler vectorize loops over the frequency bins.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.utils.array_types import Array

REAL, IMAG = range(2)


class WhitenedFrames(NamedTuple):
    """STFT frames after spatial whitening."""

    spectra: Array
    """`(frames, 2, microphones, bins)` split-complex spectra."""
    power: Array
    """`(frames, bins)` power, summed over the microphones."""


def split_complex(values: Array, axis: int) -> Array:
    """Return the real and imaginary parts of `values` as float32, stacked along a new axis at position `axis`."""
    return np.ascontiguousarray(np.stack([values.real, values.imag], axis), np.float32)


@helper
def apply_whitening(whitening: Array, spectrum: Array, whitened: Array) -> None:
    """Multiply each bin of a multichannel spectrum by that bin's whitening matrix.

    Args:
        whitening: `(2, microphones, microphones, bins)` split-complex matrices. The first axis has length 1 if they
            are real.
        spectrum: `(2, microphones, bins)` split-complex input.
        whitened: Output, with the shape of `spectrum`.
    """
    _, microphone_count, bin_count = spectrum.shape
    is_complex = len(whitening) > 1
    for m in range(microphone_count):
        real, imag = whitened[REAL, m], whitened[IMAG, m]
        for f in range(bin_count):
            real[f] = imag[f] = 0
        for pair in range(microphone_count // 2):  # two microphones per pass halve the loads and stores of the sums
            j, k = 2 * pair, 2 * pair + 1
            for f in range(bin_count):
                first_weight, second_weight = whitening[REAL, m, j, f], whitening[REAL, m, k, f]
                real[f] = real[f] + first_weight * spectrum[REAL, j, f] + second_weight * spectrum[REAL, k, f]
                imag[f] = imag[f] + first_weight * spectrum[IMAG, j, f] + second_weight * spectrum[IMAG, k, f]
        if microphone_count % 2:
            k = microphone_count - 1
            for f in range(bin_count):
                real[f] += whitening[REAL, m, k, f] * spectrum[REAL, k, f]
                imag[f] += whitening[REAL, m, k, f] * spectrum[IMAG, k, f]
        if is_complex:
            for k in range(microphone_count):
                for f in range(bin_count):
                    real[f] -= whitening[IMAG, m, k, f] * spectrum[IMAG, k, f]
                    imag[f] += whitening[IMAG, m, k, f] * spectrum[REAL, k, f]


def whiten_frames(whitening: Array, spectra: Array, first_bin: int) -> WhitenedFrames:
    """Whiten one frequency band of a block of STFT frames.

    Args:
        whitening: The matrices for the bins of the band, as for `apply_whitening`.
        spectra: `(microphones, frames, STFT bins)` complex64 spectra.
        first_bin: The STFT bin at which the band starts.

    Returns:
        The whitened band and its power.
    """
    microphone_count, frame_count, _ = spectra.shape
    bin_count = whitening.shape[-1]
    whitened = np.empty((frame_count, 2, microphone_count, bin_count), np.float32)
    power = np.zeros((frame_count, bin_count), np.float32)
    _whiten_frames(whitening, spectra, first_bin, whitened, power)
    return WhitenedFrames(whitened, power)


@kernel
def _whiten_frames(whitening: Array, spectra: Array, first_bin: int, whitened: Array, power: Array) -> None:
    frame_count, _, microphone_count, bin_count = whitened.shape
    band = np.empty((2, microphone_count, bin_count), np.float32)
    for t in range(frame_count):
        for m in range(microphone_count):
            channel = spectra[m, t, first_bin:]
            for f in range(bin_count):
                band[REAL, m, f] = channel[f].real
                band[IMAG, m, f] = channel[f].imag
        frame = whitened[t]
        apply_whitening(whitening, band, frame)
        for m in range(microphone_count):
            for f in range(bin_count):
                power[t, f] += frame[REAL, m, f] * frame[REAL, m, f] + frame[IMAG, m, f] * frame[IMAG, m, f]
