"""Models of how sound reaches the microphones: plane waves, spherical waves, and scattering by a rigid sphere.

Positions alone do not say whether a body lies between the microphones, or how near the sources are. The tracker
therefore holds several candidate models, and selects the one that explains the onsets best.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.whitening import IMAG, REAL, split_complex
from bnp_audition.utils.array_types import Array

FREE_FIELD = 0
"""The index of the model of plane waves without a body, or with the array's measured transfer functions."""
MIN_RANGE_M = 0.25
"""The distance from the array's centroid of the nearest source that is modeled."""

_SPHERE_RADIUS_RANGE_M = (0.04, 0.2)  # a smaller body hardly scatters speech, and a larger one is not one sphere
_MAX_SPHERE_RESIDUAL = 0.15  # of a microphone's distance from the surface, as a fraction of the radius
_INCIDENCE_ANGLE_COUNT = 181
_EXTRA_SERIES_ORDERS = 12  # beyond the order ka, the terms of the scattering series decay faster than exponentially
# A rigid sphere is the least shadow that a head casts: the neck and the torso remove its bright spot, and ear
# cavities add directivity. The second model therefore doubles the level differences in dB.
_SHADOW_EXPONENTS = (1.0, 2.0)
_MIN_SHADOW_SINE = 0.3  # limits the derivative of the delay near the point opposite the source
_MIN_CURVATURE_PHASE = 1.0  # radians RMS; a range whose wavefront deviates less from a plane gets no model of its own


class PropagationModels(NamedTuple):
    """The K candidate models of an array with M microphones, over one frequency band."""

    positions_s: Array
    """`(M, 3)` positions relative to the centroid, divided by the speed of sound."""
    angular_frequencies: Array
    """`(bins,)` uniformly spaced, in radians per second."""
    curvatures: Array
    """`(K,)` the speed of sound over the source's range, per second. It is 0 for a plane wave."""
    sphere_indices: Array
    """`(K,)` indices into `sphere_responses`, or −1 for a model without a body."""
    sphere_responses: Array
    """`(spheres, incidence angles, 2, bins)` split-complex responses, for angles from 0 to π."""
    sphere_normals: Array
    """`(M, 3)` unit vectors from the sphere's center to the microphones."""
    sphere_radius_s: float
    """The sphere's radius, divided by the speed of sound."""
    measured_directions: Array
    """`(directions, 3)` unit vectors at which transfer functions were measured; may be empty."""
    measured_corrections: Array
    """`(directions, 2, M, bins)` ratios of the measured to the free-field transfer functions."""


def make_propagation_models(array: MicrophoneArray, frequencies: Array) -> PropagationModels:
    """Return the models that are plausible for `array` at `frequencies`, in Hz and of shape (bins,).

    An array with measured transfer functions has only the first model. A linear array has no models for near
    sources, because each of its tracks has a range of its own.
    """
    positions_s = (array.positions - array.positions.mean(axis=0)) / array.speed_of_sound
    angular_frequencies = 2 * np.pi * frequencies
    measured = array.transfer_functions
    normals, radius_s = np.zeros_like(positions_s), 0.0
    sphere_responses = np.zeros((0, _INCIDENCE_ANGLE_COUNT, len(frequencies)), complex)
    curvatures = np.zeros(1)
    if measured is None:
        if sphere := fit_sphere(array.positions):
            center, radius_m = sphere
            normals = (array.positions - center) / np.linalg.norm(array.positions - center, axis=1, keepdims=True)
            radius_s = radius_m / array.speed_of_sound
            response = compute_sphere_response(angular_frequencies * radius_s)
            sphere_responses = np.stack([response * abs(response) ** (power - 1) for power in _SHADOW_EXPONENTS])
        if len(array.principal_axes) > 1:
            curvatures = list_curvatures(array, frequencies[-1], _MIN_CURVATURE_PHASE)
    corrections = (
        np.zeros((0, len(frequencies), len(array))) if measured is None else measured.get_corrections(frequencies)
    )
    return PropagationModels(
        positions_s=positions_s,
        angular_frequencies=angular_frequencies,
        curvatures=np.append(curvatures, np.zeros(len(sphere_responses))),
        sphere_indices=np.append(np.full(len(curvatures), -1), np.arange(len(sphere_responses))),
        sphere_responses=split_complex(sphere_responses, 2),
        sphere_normals=normals,
        sphere_radius_s=float(radius_s),
        measured_directions=np.zeros((0, 3)) if measured is None else np.array(measured.directions),
        measured_corrections=split_complex(corrections.transpose(0, 2, 1), 1),
    )


def list_curvatures(array: MicrophoneArray, max_frequency_hz: float, phase_step: float) -> Array:
    """Return wavefront curvatures from 0, a plane wave, toward that of the nearest source.

    Args:
        array: The microphone array.
        max_frequency_hz: The upper edge of the band.
        phase_step: The RMS phase difference between adjacent curvatures at that frequency, in radians.

    Returns:
        The speed of sound over the range, per second, of shape (curvatures,).
    """
    offsets_s = (array.positions - array.positions.mean(axis=0)) @ array.principal_axes[0] / array.speed_of_sound
    phase_per_curvature = np.pi * max_frequency_hz * np.std(offsets_s**2)  # by the Fresnel approximation
    max_curvature = compute_max_curvature(array)
    return np.linspace(0, max_curvature, round(max_curvature * phase_per_curvature / phase_step) + 1)


def compute_max_curvature(array: MicrophoneArray) -> float:
    """Return the speed of sound over the range of the nearest modeled source of `array`, which is outside it."""
    return array.speed_of_sound / max(MIN_RANGE_M, 0.6 * float(array.distances.max()))


def fit_sphere(positions: Array) -> tuple[Array, float] | None:
    """Return the center and the radius of the smallest sphere through `positions`, or None if no head-sized one fits.

    `positions` has shape (microphones, 3), and all values are in meters.
    """
    offsets = positions - positions.mean(axis=0)
    squared_norms = (offsets**2).sum(axis=1)
    # |p − c|² = r² is linear in c. The least-norm solution puts the center of coplanar microphones in their plane.
    center = np.linalg.lstsq(2 * offsets, squared_norms - squared_norms.mean(), rcond=0.1)[0]
    radii = np.linalg.norm(offsets - center, axis=1)
    radius = float(radii.mean())
    min_radius, max_radius = _SPHERE_RADIUS_RANGE_M
    if not min_radius <= radius <= max_radius or abs(radii - radius).max() > _MAX_SPHERE_RESIDUAL * radius:
        return None
    return center + positions.mean(axis=0), radius


def compute_sphere_response(helmholtz_numbers: Array) -> Array:
    """Return the pressure on a rigid sphere in a plane wave, relative to the free field at its center (Rayleigh).

    Args:
        helmholtz_numbers: ka, the wavenumber times the radius, of shape (bins,).

    Returns:
        Complex values of shape (incidence angles, bins), for uniform angles from 0 (facing the source) to π.
    """
    orders = np.arange(math.ceil(helmholtz_numbers.max()) + _EXTRA_SERIES_ORDERS)[:, None]
    hankel_derivatives = scipy.special.spherical_jn(orders, helmholtz_numbers, derivative=True) - 1j * (
        scipy.special.spherical_yn(orders, helmholtz_numbers, derivative=True)
    )
    coefficients = (2 * orders + 1) * 1j ** (orders - 1) / (helmholtz_numbers**2 * hankel_derivatives)
    cosines = np.cos(np.linspace(0, np.pi, _INCIDENCE_ANGLE_COUNT))
    return np.polynomial.legendre.legvander(cosines, len(orders) - 1) @ coefficients


@helper
def compute_response(
    models: PropagationModels, model_index: int, direction: Array, curvature: float, response: Array, gradients: Array
) -> None:
    """Compute the array's response to one source.

    Args:
        models: The candidate models.
        model_index: The model to use.
        direction: `(3,)` unit vector toward the source, or its projection onto the span of the microphones.
        curvature: The speed of sound over the source's range, per second. A model with a body ignores it.
        response: `(2, microphones, bins)` split-complex output, whose magnitudes are about 1.
        gradients: `(microphones, 4)` output: the derivatives of each microphone's time advance, in seconds, with
            respect to the three components of `direction` and to `curvature`.
    """
    sphere_index = models.sphere_indices[model_index]
    for m in range(response.shape[1]):
        if sphere_index >= 0:
            _write_sphere_response(models, sphere_index, m, direction, response, gradients[m])
        else:
            _write_free_field_response(models, m, direction, curvature, response, gradients[m])
    if len(models.measured_directions):
        correction = models.measured_corrections[_find_nearest_direction(models.measured_directions, direction)]
        for m in range(response.shape[1]):
            for f in range(response.shape[2]):
                response_real, response_imag = response[REAL, m, f], response[IMAG, m, f]
                correction_real, correction_imag = correction[REAL, m, f], correction[IMAG, m, f]
                response[REAL, m, f] = response_real * correction_real - response_imag * correction_imag
                response[IMAG, m, f] = response_real * correction_imag + response_imag * correction_real


@helper
def _write_free_field_response(
    models: PropagationModels, m: int, direction: Array, curvature: float, response: Array, gradient: Array
) -> None:
    """Write the spherical wave at microphone `m`, in a form that also holds at a `curvature` of 0."""
    position, angular_frequencies = models.positions_s[m], models.angular_frequencies
    projection, squared_norm = _dot(position, direction), _dot(position, position)
    relative_distance = math.sqrt(max(1 - curvature * (2 * projection - curvature * squared_norm), 1e-2))
    advance_s = (2 * projection - curvature * squared_norm) / (1 + relative_distance)
    for axis in range(3):
        gradient[axis] = position[axis] / relative_distance
    gradient[3] = (advance_s**2 - squared_norm) / (2 * relative_distance)

    first_phase = angular_frequencies[0] * advance_s
    phase_step = (angular_frequencies[1] - angular_frequencies[0]) * advance_s
    real, imag = response[REAL, m], response[IMAG, m]
    real[0], imag[0] = math.cos(first_phase) / relative_distance, math.sin(first_phase) / relative_distance
    phasor = complex(math.cos(phase_step), math.sin(phase_step))
    known_count, bin_count = 1, len(real)
    while known_count < bin_count:  # each iteration doubles the known bins, without a trigonometric function
        cosine, sine = np.float32(phasor.real), np.float32(phasor.imag)
        next_real, next_imag = real[known_count:], imag[known_count:]
        for f in range(min(known_count, bin_count - known_count)):
            next_real[f] = real[f] * cosine - imag[f] * sine
            next_imag[f] = real[f] * sine + imag[f] * cosine
        known_count *= 2
        phasor *= phasor


@helper
def _write_sphere_response(
    models: PropagationModels, sphere_index: int, m: int, direction: Array, response: Array, gradient: Array
) -> None:
    """Write the interpolated response of microphone `m`. The `gradient` is that of Woodworth's ray-traced delay."""
    normal, table = models.sphere_normals[m], models.sphere_responses[sphere_index]
    cosine = min(max(_dot(normal, direction), -1.0), 1.0)
    position = math.acos(cosine) / math.pi * (len(table) - 1)
    row = min(int(position), len(table) - 2)
    fraction = np.float32(position - row)
    for part in range(2):
        lower, upper, output = table[row, part], table[row + 1, part], response[part, m]
        for f in range(len(output)):
            output[f] = lower[f] + fraction * (upper[f] - lower[f])
    slope_s = models.sphere_radius_s
    if cosine < 0:  # the wave creeps around the surface
        slope_s /= max(math.sqrt(1 - cosine**2), _MIN_SHADOW_SINE)
    for axis in range(3):
        gradient[axis] = slope_s * normal[axis]
    gradient[3] = 0


@helper
def _find_nearest_direction(directions: Array, direction: Array) -> int:
    """Return the index of the unit vector among the `(count, 3)` `directions` that is nearest to `direction`."""
    nearest_index = 0
    max_cosine = -math.inf
    for index in range(len(directions)):
        cosine = directions[index, 0] * direction[0] + directions[index, 1] * direction[1]
        cosine += directions[index, 2] * direction[2]
        if cosine > max_cosine:
            nearest_index, max_cosine = index, cosine
    return nearest_index


@helper
def _dot(first: Array, second: Array) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
