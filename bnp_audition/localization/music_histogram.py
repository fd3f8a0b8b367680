"""Localization of stationary sources from a histogram of the peaks of many MUSIC spectra."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.steering import AzimuthGrid
from bnp_audition.datatypes import Direction
from bnp_audition.localization.peak_picking import (
    estimate_source_count,
    find_peaks,
    get_neighbors,
    interpolate_peak_azimuth_deg,
)
from bnp_audition.utils.angles import make_unit_vectors
from bnp_audition.utils.array_types import Array

_MIN_RELATIVE_WEIGHT = 0.05  # floor of a histogram peak in source counting, as a fraction of the highest peak


def find_persistent_peaks(
    spectra: Array, grid: AzimuthGrid, *, max_peaks_per_spectrum: int, threshold_db: float, source_count: int | None
) -> list[Direction]:
    """Find the directions at which the spectra have peaks repeatedly.

    Each peak adds its linear height to a histogram over the grid, and each peak of the smoothed histogram is a source.

    Args:
        spectra: MUSIC spectra in dB, of shape (spectra, directions).
        grid: The azimuths of the spectra.
        max_peaks_per_spectrum: Maximum number of peaks taken from each spectrum.
        threshold_db: Threshold in dB that a peak must exceed.
        source_count: Maximum number of sources, or None to estimate the number.

    Returns:
        The weighted mean direction of each source's peaks, strongest source first.
    """
    histogram = np.zeros(len(grid))
    direction_sums = np.zeros((3, len(grid)))
    for spectrum in spectra:
        for index in find_peaks(spectrum, grid.is_circular)[:max_peaks_per_spectrum]:
            if spectrum[index] > threshold_db:
                weight = 10 ** (spectrum[index] / 10)
                azimuth_deg = interpolate_peak_azimuth_deg(spectrum, index, grid)
                histogram[index] += weight
                direction_sums[:, index] += weight * make_unit_vectors(azimuth_deg)
    histogram = _smooth_over_grid(histogram, grid)
    direction_sums = _smooth_over_grid(direction_sums, grid)
    peak_indices = [index for index in find_peaks(histogram, grid.is_circular) if histogram[index] > 0]
    source_count = source_count or estimate_source_count(histogram[peak_indices], _MIN_RELATIVE_WEIGHT)
    return [Direction.from_vector(direction_sums[:, index]) for index in peak_indices[:source_count]]


def _smooth_over_grid(values: Array, grid: AzimuthGrid) -> Array:
    """Convolve the last axis of `values` twice with the kernel [1, 2, 1]."""
    for _ in range(2):
        values = 2 * values + sum(get_neighbors(values, grid.is_circular))
    return values
