"""The level frame: the array frame, rotated so that its z axis is vertical.

The tracker runs in this frame, so that its limits on elevation and its model of floor and ceiling reflections follow
gravity. The z axis points away from the body that carries the array: up on a robot, and down under a ceiling.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import Direction, TrackedSource
from bnp_audition.utils.angles import make_unit_vector
from bnp_audition.utils.array_types import Array

_MAX_INVERTED_UP_Z = -0.5  # an array that is tilted by more than 120° hangs from the body that carries it
_MIN_HORIZONTAL_RADIUS = 1e-2  # keeps the azimuth's standard deviation finite at the poles


class LevelFrame:
    """Converts between the frame of `array` and its level frame. `up_axis` is the vertical in the array frame.

    Attributes:
        array: The array in the level frame. A linear array observes no elevation, so it is not rotated.
    """

    def __init__(self, array: MicrophoneArray, up_axis: Array) -> None:
        z_axis = -up_axis if up_axis[2] < _MAX_INVERTED_UP_Z else up_axis
        self.array = array
        self._rotation: Array | None = None
        if len(array.principal_axes) > 1 and z_axis[2] < 1 - 1e-9:
            half_angle_quaternion = [z_axis[1], -z_axis[0], 0, 1 + z_axis[2]]  # the shortest rotation onto +z
            self._rotation = scipy.spatial.transform.Rotation.from_quat(half_angle_quaternion).as_matrix()
            self.array = array.rotate(self._rotation)

    def convert_increments(self, increments: Array) -> Array:
        """Return the `(count, INCREMENT_SIZE)` motion `increments` of the array frame in the level frame."""
        if self._rotation is None:
            return increments
        return (increments.reshape(-1, 3) @ self._rotation.T).reshape(increments.shape)

    def convert_to_array_frame(self, source: TrackedSource) -> TrackedSource:
        """Return `source`, whose angles and standard deviations are in the level frame, in the array frame."""
        if self._rotation is None:
            return source
        direction = Direction.from_vector(make_unit_vector(source.azimuth_deg, source.elevation_deg) @ self._rotation)
        level_tangents, level_radius = _compute_tangents(source.azimuth_deg, source.elevation_deg)
        tangents, radius = _compute_tangents(direction.azimuth_deg, direction.elevation_deg)
        level_stds_deg = [source.azimuth_std_deg * level_radius, source.elevation_std_deg]
        stds_deg = np.linalg.norm(tangents @ self._rotation.T @ level_tangents.T * level_stds_deg, axis=1)
        return replace(
            source,
            azimuth_deg=direction.azimuth_deg,
            elevation_deg=direction.elevation_deg,
            azimuth_std_deg=float(stds_deg[0] / radius),
            elevation_std_deg=float(stds_deg[1]),
        )


def _compute_tangents(azimuth_deg: float, elevation_deg: float) -> tuple[Array, float]:
    """Return the `(2, 3)` unit vectors of increasing azimuth and elevation, and the cosine of the elevation."""
    tangents = np.array([make_unit_vector(azimuth_deg + 90, 0), make_unit_vector(azimuth_deg, elevation_deg + 90)])
    return tangents, max(math.cos(math.radians(elevation_deg)), _MIN_HORIZONTAL_RADIUS)
