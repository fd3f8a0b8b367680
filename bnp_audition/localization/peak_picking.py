"""Peak picking, parabolic peak interpolation and source counting for spatial spectra."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.steering import AzimuthGrid
from bnp_audition.utils.angles import wrap_angle_deg
from bnp_audition.utils.array_types import Array


def get_neighbors(values: Array, circular: bool, fill_value: float = 0) -> tuple[Array, Array]:
    """Return the previous and the next entry of each entry along the last axis.

    Args:
        values: An array of shape (..., directions).
        circular: Whether the last axis wraps around.
        fill_value: The neighbor beyond each end of an axis that does not wrap around.

    Returns:
        The left and the right neighbors, each with the shape of `values`.
    """
    left = np.roll(values, 1, axis=-1)
    right = np.roll(values, -1, axis=-1)
    if not circular:
        left[..., 0] = right[..., -1] = fill_value
    return left, right


def find_peaks(values: Array, circular: bool) -> Array:
    """Return the indices of the local maxima of `values`, of shape (directions,), in descending order of height.

    The axis wraps around if `circular` is true; otherwise either end can be a peak. A plateau's peak is its first
    entry, and peaks of equal height are in index order.
    """
    left, right = get_neighbors(np.asarray(values, float), circular, -np.inf)
    peak_indices = np.flatnonzero((values > left) & (values >= right))
    return peak_indices[np.argsort(-values[peak_indices], kind="stable")]


def interpolate_peak_offset(values: Array, index: int, circular: bool) -> float:
    """Refine a peak by fitting a parabola to it and its two neighbors.

    Args:
        values: A spectrum of shape (directions,).
        index: The index of a peak.
        circular: Whether the spectrum wraps around. If it does not, a peak at either end has offset 0.

    Returns:
        The offset of the parabola's vertex from `index`, in grid steps.
    """
    if not circular and index in (0, len(values) - 1):
        return 0.0
    left, peak, right = values[index - 1], values[index], values[(index + 1) % len(values)]
    return float(0.5 * (left - right) / (left - 2 * peak + right))


def interpolate_peak_azimuth_deg(values: Array, index: int, grid: AzimuthGrid) -> float:
    """Estimate the azimuth of a peak by parabolic interpolation.

    Args:
        values: A spectrum of shape (directions,).
        index: The index of a peak.
        grid: The azimuths of the spectrum.

    Returns:
        The azimuth in degrees, in (−180, 180].
    """
    offset_deg = interpolate_peak_offset(values, index, grid.is_circular) * grid.step_deg
    return float(wrap_angle_deg(grid.azimuths_deg[index] + offset_deg))


def estimate_source_count(weights: Array, min_relative_weight: float = 0.01) -> int:
    """Return the number of peaks before the largest ratio of consecutive weights (Otsuka, section 3.3.3).

    `weights` has shape (peaks,) and is in descending order. Unlike in the thesis, the weights are clamped to
    `min_relative_weight` times the largest, and one entry of that value is appended. Then a single peak and the last
    peak can be counted, and a ratio between negligible weights cannot be the largest.
    """
    if len(weights) == 0 or weights[0] == 0:
        return 0
    clamped = np.append(np.maximum(weights / weights[0], min_relative_weight), min_relative_weight)
    return int(np.argmax(clamped[:-1] / clamped[1:])) + 1
