"""Relative transfer functions by covariance whitening (Markovich-Golan and Gannot, 2015), smoothed over the azimuth."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.self_calibration.onsets import WeightedOnsets
from bnp_audition.arrays.steering import compute_diffuse_coherence
from bnp_audition.arrays.transfer_functions import MeasuredTransferFunctions, normalize_corrections
from bnp_audition.utils.angles import make_unit_vectors, wrap_angle_deg
from bnp_audition.utils.array_types import Array

_AZIMUTH_STEP_DEG = 2.5
_BIN_STEP = 2
# The smoothing kernels are sums of Gaussians, as (standard deviation, height). The wide ones fill gaps in the data.
_AZIMUTH_KERNEL_DEG = ((4.0, 1.0), (12.0, 0.01), (np.inf, 1e-5))
# Smoothing over frequency is a window on the impulse response. This one removes reflections later than about 2 ms.
_FREQUENCY_KERNEL_HZ = ((150.0, 1.0), (600.0, 0.01), (np.inf, 1e-5))
_DIAGONAL_LOADING = 0.1  # of the diffuse coherence, which is only approximate around a body


def estimate_transfer_functions(
    array: MicrophoneArray, onsets: WeightedOnsets, azimuths_deg: Array, elevation_deg: float
) -> MeasuredTransferFunctions:
    """Return the corrections to the plane waves at `array`, on a full circle of azimuths.

    The plane wave is divided out of each onset first. The remainder varies slowly, so it can be averaged over
    neighboring azimuths and frequencies.

    Args:
        array: The array, with positions that fit the delays.
        onsets: The speaker's onsets.
        azimuths_deg: `(onsets,)` azimuths of the speaker.
        elevation_deg: The speaker's elevation.
    """
    grid_deg = np.arange(-180, 180, _AZIMUTH_STEP_DEG)
    directions = make_unit_vectors(grid_deg, elevation_deg)
    frequencies = onsets.frequencies
    gains = np.sqrt(np.average(np.square(abs(onsets.vectors)), axis=0, weights=onsets.weights))
    vectors = onsets.vectors / gains
    coherence = compute_diffuse_coherence(array, frequencies) + _DIAGONAL_LOADING * np.eye(len(array))

    sectors = np.rint((azimuths_deg + 180) / _AZIMUTH_STEP_DEG).astype(int) % len(grid_deg)
    sector_weights = np.bincount(sectors, onsets.weights, len(grid_deg))
    # The weight of a sector saturates, so that a standstill does not dominate its neighbors.
    weights = onsets.weights / (sector_weights[sectors] + np.median(sector_weights[sector_weights > 0]))
    covariances = np.zeros((len(frequencies), len(grid_deg), len(array), len(array)), np.complex64)
    diffuse_covariances = np.zeros_like(covariances)
    for index, frequency in enumerate(frequencies):
        selected = onsets.bins == index
        observed = vectors[selected]
        whitened_power = (observed.conj() * np.linalg.solve(coherence[index], observed.T).T).real.sum(axis=1)
        onset_directions = make_unit_vectors(azimuths_deg[selected], elevation_deg)
        residuals = observed * _compute_alignment(array, frequency, onset_directions)
        residuals *= np.sqrt(weights[selected] / whitened_power)[:, None]
        np.add.at(covariances[index], sectors[selected], _compute_outer_products(residuals))
        total_weights = np.bincount(sectors[selected], weights[selected], len(grid_deg))[:, None, None]
        alignment = _compute_outer_products(_compute_alignment(array, frequency, directions))
        diffuse_covariances[index] = total_weights * coherence[index] * alignment

    output_frequencies = frequencies[::_BIN_STEP]
    kernels = (
        _evaluate_kernel(output_frequencies[:, None] - frequencies, _FREQUENCY_KERNEL_HZ),
        _evaluate_kernel(wrap_angle_deg(grid_deg[:, None] - grid_deg), _AZIMUTH_KERNEL_DEG),
    )
    covariances, diffuse_covariances = (
        np.einsum("gf,ba,famn->bgmn", *kernels, matrices, optimize=True).astype(complex)
        for matrices in (covariances, diffuse_covariances)
    )
    coloring = np.linalg.cholesky(diffuse_covariances)
    whitening = np.linalg.inv(coloring)
    _, eigenvectors = np.linalg.eigh(whitening @ covariances @ whitening.conj().swapaxes(2, 3))
    corrections = gains * (coloring @ eigenvectors[..., -1:])[..., 0]
    corrections *= np.exp(-1j * np.angle(corrections[..., :1]))  # an eigenvector's phase is arbitrary
    return MeasuredTransferFunctions(directions, output_frequencies, normalize_corrections(corrections))


def _compute_alignment(array: MicrophoneArray, frequency: float, directions: Array) -> Array:
    """Return the `(directions, microphones)` conjugates of the plane waves from `directions` at `frequency` in Hz."""
    return np.exp(-2j * np.pi * frequency / array.speed_of_sound * (directions @ array.positions.T))


def _compute_outer_products(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None].conj()


def _evaluate_kernel(distances: Array, gaussians: tuple[tuple[float, float], ...]) -> Array:
    return np.sum([height * np.exp(-0.5 * (distances / std) ** 2) for std, height in gaussians], axis=0, dtype="f4")
