"""The prior of a source's shape matrix, which allows for propagation that is not a plane wave in free field.

Before any observation, it is the expectation of qqᴴ over random errors in the steering vector q: the curvature of a
near source's wavefront, delays that a body lengthens or the speed of sound scales, and the microphones' responses.
Offline, it is then learned from the source's scatter. The deviation from a plane wave varies slowly with frequency, so
the bins in which the model already fits correct their neighbors.
"""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.hermitian import make_loaded_outer_products
from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.separation.beamforming.regularization import EPSILON, fill_traces, regularize_matrices
from bnp_audition.separation.beamforming.whitened_band import WhitenedBand
from bnp_audition.utils.array_types import Array

_DIFFUSE_RATIO = 0.2  # ε: the power of the diffuse part of a prior, relative to the direct part
_INVERSE_RANGE_STD = 1.5  # in 1/m: the standard deviation of the wavefront's curvature
_DELAY_SCALE_STD = 0.25  # a rigid sphere lengthens the delays by 30 to 50 %
# The variance of each microphone's relative response. Equalization leaves 0.5 dB at low frequencies, and diffraction at
# the mounts and the capsules' tolerances add up to 1.5 dB.
_RESPONSE_FREQUENCIES_HZ = (800.0, 2000.0)
_RESPONSE_VARIANCES = (0.003, 0.03)
_SMOOTHING_HALF_WIDTH_HZ = 190.0  # the deviation from a plane wave is averaged over this much on each side of a bin


def make_plane_wave_prior(band: WhitenedBand, direction: Array) -> Array:
    """Return the packed, whitened (qqᴴ + εI) / (1 + ε), of shape (M², bins) and trace M.

    q is the steering vector toward the unit vector `direction` (3,), with |q|² = M.
    """
    return _whiten_and_normalize(band, _make_plane_wave_covariance(band, direction), _DIFFUSE_RATIO)


def make_source_prior(band: WhitenedBand, direction: Array) -> Array:
    """Return `make_plane_wave_prior`, with qqᴴ replaced by its expectation over the propagation errors."""
    array = band.array
    covariance = _make_plane_wave_covariance(band, direction)
    positions = array.positions - array.positions.mean(axis=0)
    advances_m = positions @ direction
    curvature_paths_m2 = ((positions**2).sum(axis=1) - advances_m**2) / 2  # the extra path at range r is this over r
    path_variances_m2 = (_INVERSE_RANGE_STD * np.subtract.outer(curvature_paths_m2, curvature_paths_m2)) ** 2
    if array.transfer_functions is None:
        path_variances_m2 += (_DELAY_SCALE_STD * np.subtract.outer(advances_m, advances_m)) ** 2
    wavenumbers = 2 * np.pi * band.frequencies / array.speed_of_sound
    # The errors have a Laplace distribution, as most are small. Its characteristic function is 1 / (1 + σ²k² / 2).
    covariance /= 1 + path_variances_m2.reshape(-1, 1).astype(np.float32) * (wavenumbers**2 / 2).astype(np.float32)
    covariance[:: len(array) + 1] += np.interp(band.frequencies, _RESPONSE_FREQUENCIES_HZ, _RESPONSE_VARIANCES)
    return _whiten_and_normalize(band, covariance, _DIFFUSE_RATIO)


def learn_source_prior(band: WhitenedBand, direction: Array, shape: Array) -> Array:
    """Return a source's shape matrices, smoothed over frequency along the phases of a plane wave.

    Args:
        band: The modeled band and its whitening.
        direction: The unit vector (3,) toward the source.
        shape: The source's scatter plus its weighted `make_source_prior`, packed and whitened, of shape (M², bins).

    Returns:
        The packed, whitened prior, of shape (M², bins) and trace M.
    """
    covariance = band.unwhiten_covariance(shape)
    half_width = round(_SMOOTHING_HALF_WIDTH_HZ / (band.frequencies[1] - band.frequencies[0]))
    _smooth_deviation(covariance, _make_plane_wave_covariance(band, direction), half_width)
    return _whiten_and_normalize(band, covariance, 0.0)


def _make_plane_wave_covariance(band: WhitenedBand, direction: Array) -> Array:
    return make_loaded_outer_products(band.compute_steering_vector(direction), float(len(band.array)), 0.0)


def _whiten_and_normalize(band: WhitenedBand, covariance: Array, diffuse_ratio: float) -> Array:
    whitened = band.whiten_covariance(covariance)
    _normalize_matrices(whitened, diffuse_ratio)
    whitened /= 1 + diffuse_ratio
    return whitened


@kernel
def _normalize_matrices(matrices: Array, diagonal_loading: float) -> None:
    """Scale the packed `matrices` (M², bins) to a trace of M in place, and then add `diagonal_loading` I."""
    traces = np.empty(matrices.shape[1], np.float32)
    fill_traces(matrices, traces)
    regularize_matrices(matrices, traces, diagonal_loading, np.empty_like(traces))


@kernel
def _smooth_deviation(covariance: Array, plane_wave: Array, half_width: int) -> None:
    """Sum the trace-normalized `covariance` over 2 `half_width` + 1 bins in place, relative to `plane_wave`'s phases.

    Both arrays hold packed matrices of shape (M², bins).
    """
    entry_count, bin_count = covariance.shape
    dimension = round(math.sqrt(entry_count))
    _normalize_matrices(covariance, 0.0)
    cosines, sines = np.empty(bin_count, np.float32), np.empty(bin_count, np.float32)
    cumulative_sums = np.zeros(bin_count + 1)
    for i in range(dimension):
        _apply_moving_sum(covariance[i * dimension + i], half_width, cumulative_sums)
        for j in range(i + 1, dimension):
            upper, lower = i * dimension + j, j * dimension + i
            real, imag = covariance[upper], covariance[lower]
            for f in range(bin_count):
                magnitude = np.sqrt(plane_wave[upper, f] * plane_wave[upper, f] + plane_wave[lower, f] ** 2) + EPSILON
                cosines[f], sines[f] = plane_wave[upper, f] / magnitude, plane_wave[lower, f] / magnitude
                real[f], imag[f] = real[f] * cosines[f] + imag[f] * sines[f], imag[f] * cosines[f] - real[f] * sines[f]
            _apply_moving_sum(real, half_width, cumulative_sums)
            _apply_moving_sum(imag, half_width, cumulative_sums)
            for f in range(bin_count):
                real[f], imag[f] = real[f] * cosines[f] - imag[f] * sines[f], imag[f] * cosines[f] + real[f] * sines[f]


@helper
def _apply_moving_sum(values: Array, half_width: int, cumulative_sums: Array) -> None:
    """Replace each of `values` (bins,) with the sum within `half_width`; `cumulative_sums` (bins + 1,) is scratch."""
    for f in range(len(values)):
        cumulative_sums[f + 1] = cumulative_sums[f] + values[f]
    for f in range(len(values)):
        values[f] = cumulative_sums[min(f + half_width + 1, len(values))] - cumulative_sums[max(f - half_width, 0)]
