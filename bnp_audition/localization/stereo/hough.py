"""The Hough transform for lines through the origin of the frequency and phase difference plane (Ding, section 4.3)."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.localization.stereo.common import MIN_AMPLITUDE_SNR, compute_amplitude_snr
from bnp_audition.localization.stereo.geometry import SINE_GRID, SINE_STEP, StereoPair, compute_phase_differences
from bnp_audition.utils.array_types import Array, Spectra

_MIN_VOTE_WEIGHT = 0.5  # the threshold on γ, a bin's amplitude divided by the maximum at its frequency
_MIN_PEAK_SNR = MIN_AMPLITUDE_SNR / 1.5  # a frequency holds signal if its maximum is this many times its noise floor
_PHASE_TOLERANCE_RAD = 0.01 * math.pi  # ε₀ = 0.01; the thesis has 0.03, which merges sources 10° apart


def compute_hough_spectrum(spectra: Spectra, pair: StereoPair) -> Array:
    """Return the Hough accumulator on `SINE_GRID`, from the STFT `spectra` (frames, bins, 2) of `pair`.

    The accumulator's peaks are flat, so it is smoothed by a Hann window as wide as a typical vote.
    """
    half_width = round(_PHASE_TOLERANCE_RAD / pair.phase_slopes[pair.full_band].mean() / SINE_STEP)
    window = np.hanning(2 * half_width + 3)[: len(SINE_GRID)]
    votes = accumulate_hough_votes(*_select_voting_bins(spectra, pair))
    return np.convolve(votes, window / window.sum(), "same").clip(0)


def accumulate_hough_votes(phase_differences: Array, slopes: Array, weights: Array) -> Array:
    """Sum the weights of the time-frequency bins that lie within the tolerance of each line (equation 4.12).

    A bin votes once for each number of cycles by which its phase may have wrapped, so spatial aliasing is harmless.

    Args:
        phase_differences: The phase difference of each voting bin in radians, of shape (votes,).
        slopes: The phase difference per unit of sin θ at each bin's frequency, in radians, of shape (votes,).
        weights: The weight γ of each bin, of shape (votes,).

    Returns:
        The accumulator, of shape (len(SINE_GRID),).
    """
    max_cycles = int((slopes.max(initial=0) + _PHASE_TOLERANCE_RAD) / (2 * np.pi) + 0.5)
    unwrapped = phase_differences + 2 * np.pi * np.arange(-max_cycles, max_cycles + 1)[:, None]
    # A vote covers an interval of the grid: add its weight at the start, subtract it at the end, and integrate.
    increments = np.zeros(len(SINE_GRID) + 1)
    for sign in (1, -1):
        edge_sines = (unwrapped - sign * _PHASE_TOLERANCE_RAD) / slopes
        edge_indices = np.ceil((edge_sines + 1) / SINE_STEP).clip(0, len(SINE_GRID)).astype(int)
        increments += sign * np.bincount(edge_indices.ravel(), np.tile(weights, len(unwrapped)), len(increments))
    return np.cumsum(increments)[:-1]


def _select_voting_bins(spectra: Spectra, pair: StereoPair) -> tuple[Array, Array, Array]:
    """Return the phase difference, slope and weight γ of each time-frequency bin that equation 4.8 selects."""
    band_spectra = spectra[:, pair.full_band]
    amplitudes = abs(band_spectra[..., 0])
    max_amplitudes = amplitudes.max(axis=0)
    # A frequency that holds only noise would vote with full weight. Its maximum is close to its noise floor.
    peak_snr = compute_amplitude_snr(amplitudes).max(axis=0)
    has_signal = peak_snr > min(_MIN_PEAK_SNR, np.median(peak_snr))
    frames, bins = np.nonzero((amplitudes >= _MIN_VOTE_WEIGHT * max_amplitudes) & has_signal)
    return (
        compute_phase_differences(band_spectra[frames, bins]),
        pair.phase_slopes[pair.full_band][bins],
        amplitudes[frames, bins] / max_amplitudes[bins],
    )
