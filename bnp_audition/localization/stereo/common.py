"""Noise floor estimation, smoothing and kernel summation, which the stereo estimators share."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.jit import kernel
from bnp_audition.localization.stereo.geometry import SINE_GRID
from bnp_audition.utils.array_types import Array

NOISE_FLOOR_QUANTILE = 0.25
"""The noise floor at a frequency is this quantile of its values over time."""
MIN_AMPLITUDE_SNR = 12.0
"""A time-frequency bin holds signal if its amplitude is this many times the noise floor."""

_MIN_RELATIVE_NOISE_FLOOR = 1e-4  # as a fraction of the largest amplitude, for input without noise
_MIN_KERNEL_STD_STEPS = 0.7  # in grid steps; a narrower kernel could fall between two grid points
_KERNEL_RADIUS_STDS = 4  # kernels are truncated at this many standard deviations


def compute_quantile(values: Array, fraction: float) -> Array:
    """Return the `fraction` quantile of `values` along the first axis, without the cost of interpolation."""
    rank = int(fraction * len(values))
    return np.partition(values, rank, axis=0)[rank]


def compute_amplitude_snr(amplitudes: Array) -> Array:
    """Return `amplitudes`, of shape (frames, bins), divided by the noise floor at each frequency.

    A threshold on this ratio replaces the fixed threshold of equation 4.13, which suits only one input gain.
    """
    noise_floor = compute_quantile(amplitudes, NOISE_FLOOR_QUANTILE)
    return amplitudes / (noise_floor + np.float32(_MIN_RELATIVE_NOISE_FLOOR) * amplitudes.max() + np.float32(1e-30))


def compute_moving_sum(values: Array, axis: int) -> Array:
    """Return the centered three-point moving sum of `values` along `axis`, with each edge value repeated as padding."""
    values = values.swapaxes(0, axis)
    padded = np.concatenate([values[:1], values, values[-1:]])
    return (padded[:-2] + values + padded[2:]).swapaxes(0, axis)


def sum_gaussian_kernels(centers: Array, bandwidths: Array, heights: Array) -> Array:
    """Evaluate a sum of Gaussian kernels on the grid `SINE_GRID`.

    Args:
        centers: The sin θ of each kernel's center, of shape (kernels,).
        bandwidths: The standard deviations in units of sin θ, of shape (kernels,).
        heights: The values at the centers, of shape (kernels,).

    Returns:
        The sum, of shape (len(SINE_GRID),).
    """
    return _accumulate_kernels(centers.astype(float), bandwidths.astype(float), heights.astype(float), len(SINE_GRID))


@kernel
def _accumulate_kernels(centers: Array, bandwidths: Array, heights: Array, grid_size: int) -> Array:
    total = np.zeros(grid_size)
    grid_step = 2 / (grid_size - 1)
    for k in range(len(centers)):
        center = (centers[k] + 1) / grid_step
        std = max(bandwidths[k] / grid_step, _MIN_KERNEL_STD_STEPS)
        start = max(int(center - _KERNEL_RADIUS_STDS * std), 0)
        stop = min(int(center + _KERNEL_RADIUS_STDS * std) + 2, grid_size)
        for index in range(start, stop):
            total[index] += heights[k] * math.exp(-0.5 * ((index - center) / std) ** 2)
    return total
