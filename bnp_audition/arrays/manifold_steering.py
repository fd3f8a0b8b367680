"""The whitened steering vector of a direction, and its derivatives, for use in kernels.

A direction is an azimuth in radians and an elevation coordinate, whose meaning depends on the array's geometry:

- In general it is the elevation in radians.
- A horizontal planar array observes only the cosine of the elevation, so its coordinate is the versine,
  1 − cos(elevation). It may be slightly negative, which absorbs the error of an array whose acoustic aperture exceeds
  its nominal size.
- A linear array observes no elevation, but it does observe the curvature of a near source's wavefront. Its coordinate
  is the proximity: the inverse range as a fraction of that of the nearest modeled source, from 0 to 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bnp_audition.arrays.propagation import FREE_FIELD, PropagationModels, compute_response
from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.dsp.whitening import IMAG, REAL, apply_whitening
from bnp_audition.utils.array_types import Array

# The geometry types. They are plain integers because Numba dispatches slowly on an enum argument.
LINEAR_ARRAY = 0  # observes no elevation
HORIZONTAL_ARRAY = 1  # planar and horizontal: observes only the cosine of the elevation
GENERAL_ARRAY = 2  # three-dimensional, or planar and tilted

# Indices along the first axis of the output of `compute_steering`.
STEERING_VECTOR, AZIMUTH_DERIVATIVE, ELEVATION_DERIVATIVE = range(3)
STEERING_COMPONENT_COUNT = 3


class Manifold(NamedTuple):
    """The whitened response of an array over one frequency band. M is the number of microphones."""

    geometry_type: int
    """`LINEAR_ARRAY`, `HORIZONTAL_ARRAY` or `GENERAL_ARRAY`."""
    front_normal: Array
    """`(3,)` normal of the array's mirror plane, toward its front; zero if the array has no mirror ambiguity."""
    models: PropagationModels
    """The candidate propagation models."""
    max_curvature: float
    """The wavefront curvature at a proximity of 1, per second; 0 unless the array is a line of three or more."""
    used_microphones: Array
    """Indices of the microphones that are not excluded."""
    first_bin: int
    """The STFT bin at which the band starts."""
    angular_frequencies: Array
    """`(bins,)` in radians per second."""
    whitening: Array
    """`(1 if real else 2, M, M, bins)` whitening matrices."""
    effective_ranks: Array
    """`(bins,)` number of dimensions that a diffuse field spans. It is low where the wavelength exceeds the array."""
    grid_azimuths: Array
    """`(grid points,)` in radians."""
    grid_elevation_coordinates: Array
    """`(grid points,)` elevation coordinates."""
    grid_steering: Array
    """`(models, bins, M, 2, grid points)` whitened steering vectors of unit norm."""

    @property
    def band(self) -> slice:
        """The STFT bins that the manifold covers."""
        return slice(self.first_bin, self.first_bin + len(self.angular_frequencies))


@helper
def compute_steering(
    manifold: Manifold, azimuth: float, elevation_coordinate: float, steering: Array, model_index: int = FREE_FIELD
) -> None:
    """Compute the whitened steering vector of one direction and its partial derivatives. They are not normalized.

    Args:
        manifold: The array manifold.
        azimuth: In radians.
        elevation_coordinate: As this module defines it.
        steering: `(components, 2, microphones, bins)` split-complex output. With one component, the derivatives are
            omitted.
        model_index: The propagation model.
    """
    component_count, _, microphone_count, bin_count = steering.shape
    curvature, curvature_derivative = manifold.models.curvatures[model_index], 0.0
    if manifold.geometry_type == HORIZONTAL_ARRAY:
        radius, height, radius_derivative, height_derivative = 1 - elevation_coordinate, 0.0, -1.0, 0.0
    elif manifold.geometry_type == LINEAR_ARRAY:
        radius, height, radius_derivative, height_derivative = 1.0, 0.0, 0.0, 0.0
        curvature, curvature_derivative = elevation_coordinate * manifold.max_curvature, manifold.max_curvature
    else:
        radius, height = math.cos(elevation_coordinate), math.sin(elevation_coordinate)
        radius_derivative, height_derivative = -height, radius
    x, y = math.cos(azimuth), math.sin(azimuth)
    direction, gradients = np.empty(3), np.empty((microphone_count, 4))
    direction[0], direction[1], direction[2] = radius * x, radius * y, height
    response = np.empty((2, microphone_count, bin_count), np.float32)
    compute_response(manifold.models, model_index, direction, curvature, response, gradients)
    apply_whitening(manifold.whitening, response, steering[STEERING_VECTOR])

    derivative = np.empty_like(response)
    for component in range(AZIMUTH_DERIVATIVE, component_count):
        for m in range(microphone_count):
            if component == AZIMUTH_DERIVATIVE:
                advance_derivative = radius * (gradients[m, 1] * x - gradients[m, 0] * y)
            else:
                advance_derivative = radius_derivative * (gradients[m, 0] * x + gradients[m, 1] * y)
                advance_derivative += height_derivative * gradients[m, 2] + curvature_derivative * gradients[m, 3]
            for f in range(bin_count):
                phase_derivative = np.float32(manifold.angular_frequencies[f] * advance_derivative)
                derivative[REAL, m, f] = -phase_derivative * response[IMAG, m, f]
                derivative[IMAG, m, f] = phase_derivative * response[REAL, m, f]
        apply_whitening(manifold.whitening, derivative, steering[component])


@kernel
def fill_grid_steering(manifold: Manifold) -> None:
    """Compute `manifold.grid_steering` from the other fields of `manifold`."""
    model_count, bin_count, microphone_count, _, point_count = manifold.grid_steering.shape
    batch_size = 32  # the points are the output's innermost axis, so writing several together is cache-friendly
    vectors = np.empty((batch_size, 1, 2, microphone_count, bin_count), np.float32)
    scales = np.empty((batch_size, bin_count), np.float32)
    for model_index in range(model_count):
        for start in range(0, point_count, batch_size):
            count = min(batch_size, point_count - start)
            for d in range(count):
                azimuth, coordinate = manifold.grid_azimuths[start + d], manifold.grid_elevation_coordinates[start + d]
                compute_steering(manifold, azimuth, coordinate, vectors[d], model_index)
                scales[d] = 1e-30
                for m in range(microphone_count):
                    for f in range(bin_count):
                        scales[d, f] += vectors[d, 0, REAL, m, f] ** 2 + vectors[d, 0, IMAG, m, f] ** 2
                for f in range(bin_count):
                    scales[d, f] = 1 / math.sqrt(scales[d, f])
            for m in range(microphone_count):
                for part in range(2):
                    for f in range(bin_count):
                        output = manifold.grid_steering[model_index, f, m, part, start:]
                        for d in range(count):
                            output[d] = vectors[d, 0, part, m, f] * scales[d, f]
