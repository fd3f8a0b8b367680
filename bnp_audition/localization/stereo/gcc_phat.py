"""Generalized cross-correlation with the phase transform, GCC-PHAT (Knapp and Carter, 1976)."""

from __future__ import annotations

import numpy as np

from bnp_audition.localization.stereo.geometry import StereoPair
from bnp_audition.utils.array_types import Array, Spectra


def compute_gcc_phat_spectrum(spectra: Spectra, pair: StereoPair) -> Array:
    """Return the cross-correlation of equation 2.52 on `SINE_GRID`, from `spectra` (frames, bins, 2) of `pair`.

    It is summed over the frames, and negative values are clipped to zero.
    """
    cross_spectra = spectra[:, pair.full_band, 0] * spectra[:, pair.full_band, 1].conj()
    phasor_sums = (cross_spectra / (abs(cross_spectra) + np.float32(1e-30))).sum(axis=0)
    return (pair.steering_phasors @ phasor_sums.conj()).real.clip(0).astype(float)
