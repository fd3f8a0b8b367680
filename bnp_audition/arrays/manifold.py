"""Construction of the whitened array manifold, and the conversions of its elevation coordinate.

`manifold_steering` defines the coordinate. Complex vectors have the split-complex format of `dsp.whitening`.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray, compute_side_margin
from bnp_audition.arrays.manifold_steering import (
    GENERAL_ARRAY,
    HORIZONTAL_ARRAY,
    LINEAR_ARRAY,
    Manifold,
    fill_grid_steering,
)
from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.arrays.propagation import compute_max_curvature, list_curvatures, make_propagation_models
from bnp_audition.arrays.steering import compute_diffuse_coherence, compute_diffuse_whitening
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.stft import Framing, normalize_bins
from bnp_audition.dsp.whitening import split_complex
from bnp_audition.utils.array_types import Array

_MIN_FREQUENCY_HZ = 150.0
_MAX_FREQUENCY_HZ = 7500.0
_MAX_RELATIVE_FREQUENCY = 0.47  # as a fraction of the sample rate
_MIN_UPPER_BAND_EDGE_HZ = 1200.0
_GRID_PHASE_STEP = 1.4  # radians; RMS phase change between adjacent grid points at the upper band edge
# The finest and coarsest grid spacing, in radians. A wide array lowers its upper band edge instead of refining further.
_GRID_SPACING_RANGE = (0.08, 0.15)
_LINEAR_GRID_SPACING_RANGE = (0.01, 0.04)
# The fraction of the amplitude that is removed along the vertical steering vector. From 0.6 on, the residual wheel
# noise creates false tracks.
_VERTICAL_ATTENUATION = 0.4
_MIN_RANK_FOR_ATTENUATION = 5


def make_manifold(
    array: MicrophoneArray,
    framing: Framing,
    *,
    excluded_microphones: Collection[int] = (),
    noise: NoiseProfile | None = None,
) -> Manifold:
    """Compute the whitened manifold of an array.

    Args:
        array: The microphone array.
        framing: The STFT parameters.
        excluded_microphones: Indices of the microphones that get zero weight.
        noise: The robot's ego-noise, which the whitening then attenuates.

    Returns:
        The manifold. Its band and its grid depend on the complete array, not on `excluded_microphones`.
    """
    geometry_type = _classify_geometry(array)
    positions_s = (array.positions - array.positions.mean(axis=0)) / array.speed_of_sound
    phase_per_hz = 2 * np.pi * np.sqrt((positions_s**2).sum(axis=1).mean())
    min_spacing, max_spacing = _LINEAR_GRID_SPACING_RANGE if geometry_type == LINEAR_ARRAY else _GRID_SPACING_RANGE
    resolvable_hz = max(_GRID_PHASE_STEP / (min_spacing * phase_per_hz), _MIN_UPPER_BAND_EDGE_HZ)
    upper_edge_hz = min(_MAX_FREQUENCY_HZ, _MAX_RELATIVE_FREQUENCY * framing.rate, resolvable_hz)
    band = framing.get_band(_MIN_FREQUENCY_HZ, upper_edge_hz)
    frequencies = framing.frequencies[band]

    used_microphones = array.list_microphones_except(excluded_microphones)
    whitening, effective_ranks = _compute_whitening(array, geometry_type, frequencies, used_microphones, noise)

    front_normal = np.zeros(3) if array.front_normal is None else np.array(array.front_normal)
    spacing = np.clip(_GRID_PHASE_STEP / (upper_edge_hz * phase_per_hz), min_spacing, max_spacing)
    azimuths, elevation_coordinates = _make_grid(geometry_type, front_normal, spacing)
    max_curvature = 0.0
    if geometry_type == LINEAR_ARRAY and len(array) > 2 and array.transfer_functions is None:
        max_curvature = compute_max_curvature(array)
        proximities = list_curvatures(array, upper_edge_hz, _GRID_PHASE_STEP) / max_curvature
        azimuths, elevation_coordinates = (values.ravel() for values in np.meshgrid(azimuths, proximities))

    models = make_propagation_models(array, frequencies)
    plane_count = 2 if np.iscomplexobj(whitening) else 1
    manifold = Manifold(
        geometry_type=geometry_type,
        front_normal=front_normal,
        models=models,
        max_curvature=max_curvature,
        used_microphones=np.array(used_microphones, np.int64),
        first_bin=band.start,
        angular_frequencies=models.angular_frequencies,
        whitening=split_complex(whitening.transpose(1, 2, 0), 0)[:plane_count],
        effective_ranks=effective_ranks,
        grid_azimuths=azimuths,
        grid_elevation_coordinates=elevation_coordinates,
        grid_steering=np.empty((len(models.curvatures), len(frequencies), len(array), 2, len(azimuths)), np.float32),
    )
    fill_grid_steering(manifold)
    return manifold


def _classify_geometry(array: MicrophoneArray) -> int:
    if len(array.principal_axes) == 1:
        return LINEAR_ARRAY
    return HORIZONTAL_ARRAY if array.is_horizontal else GENERAL_ARRAY


def _make_grid(geometry_type: int, front_normal: Array, spacing: float) -> tuple[Array, Array]:
    """Return the azimuths and elevation coordinates of a grid that covers the reported half of the sphere, or all."""
    if geometry_type == LINEAR_ARRAY:  # uniform in the sine of the angle from broadside
        sines = np.linspace(-1, 1, round(2 / spacing) + 2)[:-1]
        azimuths = np.arctan2(front_normal[1], front_normal[0]) + np.arcsin(sines + (sines[1] - sines[0]) / 2)
        return azimuths, np.zeros_like(azimuths)
    if geometry_type == HORIZONTAL_ARRAY:
        ring_coordinates = np.arange(0.02, 1, 1.2 * spacing)
        ring_radii = 1 - ring_coordinates
    else:
        ring_coordinates = np.arange(-1.55, 1.57, 1.3 * spacing)
        ring_radii = np.cos(ring_coordinates)
    point_counts = [max(int(2 * np.pi * radius / spacing), 1) for radius in ring_radii]
    azimuths = np.concatenate([np.linspace(-np.pi, np.pi, count, endpoint=False) for count in point_counts])
    elevation_coordinates = np.repeat(ring_coordinates, point_counts)
    if geometry_type == HORIZONTAL_ARRAY:
        return azimuths, elevation_coordinates
    radii, heights = np.cos(elevation_coordinates), np.sin(elevation_coordinates)
    is_reported = compute_side_margin(front_normal, radii * np.cos(azimuths), radii * np.sin(azimuths), heights) >= 0
    return azimuths[is_reported], elevation_coordinates[is_reported]


def _compute_whitening(
    array: MicrophoneArray,
    geometry_type: int,
    frequencies: Array,
    used_microphones: list[int],
    noise: NoiseProfile | None,
) -> tuple[Array, Array]:
    """Return `(bins, M, M)` whitening matrices, zero for excluded microphones, and the `(bins,)` effective ranks."""
    subarray = array.select_microphones(used_microphones)
    whitening = compute_diffuse_whitening(subarray, frequencies)
    coherence = compute_diffuse_coherence(subarray, frequencies)
    if noise is not None:
        whitening = noise.compute_nulling_matrices(whitening, frequencies, used_microphones) @ whitening
    elif geometry_type == HORIZONTAL_ARRAY:
        # Wheel noise masks quiet sources, so attenuate the vertical direction in the bins that can spare a dimension.
        has_spare_dimension = _compute_effective_ranks(whitening, coherence) >= _MIN_RANK_FOR_ATTENUATION
        unit_steering, _ = normalize_bins(whitening.sum(axis=2)[None])
        vertical = unit_steering[0] * has_spare_dimension[:, None]
        whitening = whitening - _VERTICAL_ATTENUATION * vertical[:, :, None] * (vertical[:, None] @ whitening)
    padded = np.zeros((len(frequencies), len(array), len(array)), whitening.dtype)
    padded[np.ix_(range(len(frequencies)), used_microphones, used_microphones)] = whitening
    return padded, _compute_effective_ranks(whitening, coherence)


def _compute_effective_ranks(whitening: Array, coherence: Array) -> Array:
    """Return a soft count, at least 2, of the eigenvalues of the whitened diffuse coherence in each bin.

    Attenuating a direction also removes a dimension from the diffuse field. If that dimension were counted, diffuse
    sound would be detected as a source.
    """
    eigenvalues = np.linalg.eigvalsh(whitening @ coherence @ whitening.conj().swapaxes(1, 2))
    return np.maximum((eigenvalues / (0.4 + 0.6 * eigenvalues)).sum(axis=1).round(), 2).astype(np.int64)


@helper
def wrap_angle(angle: float) -> float:
    """Return `angle`, in radians, wrapped to [−π, π)."""
    return angle - 2 * math.pi * math.floor(angle / (2 * math.pi) + 0.5)


@helper
def to_versine(geometry_type: int, elevation_coordinate: float) -> float:
    """Return 1 − cos(elevation) for an `elevation_coordinate` of an array of `geometry_type`."""
    if geometry_type == HORIZONTAL_ARRAY:
        return elevation_coordinate
    return 0.0 if geometry_type == LINEAR_ARRAY else 1 - math.cos(elevation_coordinate)


@helper
def to_elevation(geometry_type: int, elevation_coordinate: float) -> float:
    """Return the elevation in radians for an `elevation_coordinate` of an array of `geometry_type`."""
    if geometry_type == HORIZONTAL_ARRAY:
        return math.acos(min(1 - elevation_coordinate, 1.0))
    return 0.0 if geometry_type == LINEAR_ARRAY else elevation_coordinate
