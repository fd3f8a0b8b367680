"""Kernel density estimation over the directions of reliable time-frequency bins (Ding, sections 4.4 to 4.6)."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.localization.stereo.common import (
    MIN_AMPLITUDE_SNR,
    compute_amplitude_snr,
    compute_moving_sum,
    compute_quantile,
    sum_gaussian_kernels,
)
from bnp_audition.localization.stereo.geometry import StereoPair, compute_phase_differences
from bnp_audition.utils.array_types import Array, Spectra

_FALLBACK_SNR_QUANTILE = 0.99  # the strongest 1 % of the bins pass the SNR threshold in any case
_MIN_RELIABILITY = 0.96  # the threshold on η of equation 4.18
_MAX_ABS_SINE = 1.05  # noise takes the bins of a source near endfire slightly past 1
_PHASE_BANDWIDTH_RAD = math.radians(2.0)  # h of equation 4.30


def compute_reliability(sines: Array) -> Array:
    """Return the reliability index η of equation 4.18, with Y = Z = 1, for each time-frequency bin.

    `sines` holds each bin's sin θ and has shape (frames, bins), as does the result. A bin at the edge of an axis has
    no neighborhood along that axis, so only the other axis counts.
    """
    time_variance, frequency_variance = (
        compute_moving_sum(sines**2, axis) / 3 - (compute_moving_sum(sines, axis) / 3) ** 2 for axis in (0, 1)
    )
    time_variance[[0, -1]] = np.inf
    frequency_variance[:, [0, -1]] = np.inf
    return np.exp(-np.sqrt(np.minimum(time_variance, frequency_variance).clip(0)))


def compute_kde_spectrum(spectra: Spectra, pair: StereoPair) -> Array:
    """Return the unnormalized density of equation 4.29 on `SINE_GRID`, from `spectra` (frames, bins, 2) of `pair`.

    The density is over sin θ rather than θ, because there the error model of equation 4.25 holds up to endfire.
    """
    band_spectra = spectra[:, pair.unaliased_band]
    slopes = pair.phase_slopes[pair.unaliased_band]
    sines = compute_phase_differences(band_spectra) / slopes
    snr = compute_amplitude_snr(abs(band_spectra).min(axis=2))
    has_signal = snr > min(MIN_AMPLITUDE_SNR, compute_quantile(snr.ravel(), _FALLBACK_SNR_QUANTILE))
    selected = has_signal & (compute_reliability(sines) > _MIN_RELIABILITY) & (abs(sines) < _MAX_ABS_SINE)
    bandwidths = _PHASE_BANDWIDTH_RAD / slopes[np.nonzero(selected)[1]]
    return sum_gaussian_kernels(sines[selected], bandwidths, 1 / bandwidths)
