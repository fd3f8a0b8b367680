"""Kernel density estimation with bandwidths from the local coherence. This estimator is not in Ding's thesis."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.steering import DIAGONAL_LOADING
from bnp_audition.localization.stereo.common import compute_moving_sum, sum_gaussian_kernels
from bnp_audition.localization.stereo.geometry import StereoPair
from bnp_audition.utils.array_types import Array, Spectra

_MAX_RESIDUAL_FRACTION = 0.1  # of a neighborhood's power that one plane wave may leave unexplained
_MIN_BANDWIDTH = 0.003  # in units of sin θ
_KERNELS_PER_S = 800  # only this many time-frequency bins per second of audio count, narrowest kernel first


def compute_coherence_kde_spectrum(spectra: Spectra, pair: StereoPair) -> Array:
    """Return an unnormalized density on `SINE_GRID`, from the STFT `spectra` (frames, bins, 2) of `pair`.

    Diffuse noise biases plain phase differences toward broadside. So the sum and the difference of the channels are
    whitened by the diffuse field. Then a plane wave is a real vector, and diffuse noise does not bias its angle.
    A bin's kernel is centered on the principal axis of the covariance of its 3×3 neighborhood, and its bandwidth
    grows with the power that this axis leaves unexplained.
    """
    band = slice(max(pair.unaliased_band.start // 2, 1), pair.unaliased_band.stop)
    slopes = pair.phase_slopes[band]
    channel_rms = np.sqrt(np.square(abs(spectra[:, band]), dtype=float).mean(axis=(0, 1)))
    normalized = spectra[:, band] / (channel_rms + 1e-30).astype(np.float32)

    diffuse_coherence = np.sinc(slopes / np.pi)
    sum_scale = np.sqrt(1 + diffuse_coherence + DIAGONAL_LOADING)
    difference_scale = np.sqrt(1 - diffuse_coherence + DIAGONAL_LOADING)
    whitened_sum = (normalized[..., 0] + normalized[..., 1]) / sum_scale.astype(np.float32)
    whitened_difference = (normalized[..., 0] - normalized[..., 1]) * (-1j / difference_scale).astype(np.complex64)

    sum_power = _sum_neighborhoods(abs(whitened_sum) ** 2)
    difference_power = _sum_neighborhoods(abs(whitened_difference) ** 2)
    cross_power = _sum_neighborhoods((whitened_sum * whitened_difference.conj()).real)
    eigenvalue_gap = np.hypot(sum_power - difference_power, 2 * cross_power)
    # The smaller eigenvalue of the 2×2 covariance, divided by its trace.
    residual_fractions = 0.5 - 0.5 * eigenvalue_gap / (sum_power + difference_power + np.float32(1e-30))

    frames, bins = np.nonzero(residual_fractions < _MAX_RESIDUAL_FRACTION)
    axis_angles = 0.5 * np.arctan2(2 * cross_power[frames, bins], (sum_power - difference_power)[frames, bins])
    scale_ratios = (difference_scale / sum_scale)[bins]
    sines = 2 * np.arctan(np.tan(axis_angles) * scale_ratios) / slopes[bins]
    # Half the derivative of sin θ with respect to the axis angle.
    sensitivities = scale_ratios / (np.cos(axis_angles) ** 2 + (scale_ratios * np.sin(axis_angles)) ** 2) / slopes[bins]
    bandwidths = np.sqrt(sensitivities**2 * residual_fractions[frames, bins].clip(0) + _MIN_BANDWIDTH**2)

    kernel_count = round(_KERNELS_PER_S * len(spectra) * pair.framing.hop_length / pair.framing.rate)
    selected = np.argsort(bandwidths)[:kernel_count]
    return sum_gaussian_kernels(sines[selected], bandwidths[selected], 1 / bandwidths[selected])


def _sum_neighborhoods(values: Array) -> Array:
    """Return the sum over the 3×3 neighborhood of each entry of `values`, of shape (frames, bins)."""
    return compute_moving_sum(compute_moving_sum(values, 0), 1)
