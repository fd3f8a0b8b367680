"""The delay histogram of DUET, the degenerate unmixing estimation technique (Yilmaz and Rickard, 2004)."""

from __future__ import annotations

import numpy as np

from bnp_audition.localization.stereo.common import sum_gaussian_kernels
from bnp_audition.localization.stereo.geometry import SINE_GRID, SINE_STEP, StereoPair, compute_phase_differences
from bnp_audition.utils.array_types import Array, Spectra

_SMOOTHING_BANDWIDTH = 0.02  # standard deviation of the Gaussian that smooths the histogram, in units of sin θ


def compute_duet_spectrum(spectra: Spectra, pair: StereoPair) -> Array:
    """Return equation 4.5, smoothed, on `SINE_GRID`, from the STFT `spectra` (frames, bins, 2) of `pair`.

    Each time-frequency bin has DUET's weight |X₁X₂|^½ ω.
    """
    band_spectra = spectra[:, pair.unaliased_band]
    slopes = pair.phase_slopes[pair.unaliased_band]
    sines = compute_phase_differences(band_spectra) / slopes
    weights = np.sqrt(abs(band_spectra[..., 0])) * np.sqrt(abs(band_spectra[..., 1])) * slopes
    histogram, _ = np.histogram(sines, len(SINE_GRID), (-1 - SINE_STEP / 2, 1 + SINE_STEP / 2), weights=weights)
    return sum_gaussian_kernels(SINE_GRID, np.full(len(SINE_GRID), _SMOOTHING_BANDWIDTH), histogram)
