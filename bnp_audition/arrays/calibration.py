"""Calibration of an array's orientation: the yaw rotation and the reflection that map it to the robot's frame."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.errors import InputError
from bnp_audition.utils.angles import compute_angle_between_deg, make_unit_vectors, wrap_angle_deg
from bnp_audition.utils.array_types import Array

_YAW_STEP_DEG = 0.25  # the resolution of the grid search
_LEFT_WEIGHT = 0.1  # the weight of the left residual; people stand in front more accurately than on the left
_MAX_LEFT_RESIDUAL_DEG = 40.0  # a larger residual means that the two directions are not perpendicular


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`."""

    array: MicrophoneArray
    """The array, with its positions in the robot's frame."""
    rotation_deg: float
    """The azimuth of the robot's front in the uncalibrated array's frame, in degrees."""
    mirrored: bool
    """Whether the uncalibrated positions were a mirror image of the true ones."""
    up_axis: str = "z"
    """The axis of the uncalibrated positions that pointed up, such as "-y" for a camera's axes. `rotation_deg` and
    `mirrored` apply after that axis has been rotated to z."""
    swapped_microphones: tuple[int, ...] = ()
    """The indices of the microphones whose channels were exchanged, which `array` corrects."""


def estimate_calibration(array: MicrophoneArray, front_deg: float, left_deg: float) -> Calibration:
    """Return the calibration that best explains two observed azimuths, by a weighted least-squares grid search.

    Args:
        array: The uncalibrated array, with z up and without transfer functions.
        front_deg: The azimuth that `array` observed for a speaker in front of the robot, in degrees.
        left_deg: The azimuth that it observed for a speaker on the robot's left, in degrees.
    """
    # The handedness is −1 for a mirrored array.
    yaws_deg, handedness = (grid.ravel() for grid in np.meshgrid(np.arange(-180, 180, _YAW_STEP_DEG), (1, -1)))
    front_residuals_deg = _compute_residuals_deg(array, yaws_deg, front_deg)
    left_residuals_deg = _compute_residuals_deg(array, yaws_deg + 90 * handedness, left_deg)
    # With rounding, the first of several equivalent candidates is selected regardless of floating-point error.
    best_index = np.argmin((front_residuals_deg**2 + _LEFT_WEIGHT * left_residuals_deg**2).round(6))
    if left_residuals_deg[best_index] > _MAX_LEFT_RESIDUAL_DEG:
        raise InputError(
            f"The front and left directions are {abs(wrap_angle_deg(left_deg - front_deg)):.0f}° apart, not about 90°; "
            "speak from directly in front and then from directly to the left, with no other source active."
        )
    rotation = scipy.spatial.transform.Rotation.from_euler("z", -yaws_deg[best_index], degrees=True)
    positions = array.positions @ rotation.as_matrix().T * [1, handedness[best_index], 1]
    return Calibration(
        array=replace(array, positions=positions, unverified=""),
        rotation_deg=float(wrap_angle_deg(yaws_deg[best_index])),
        mirrored=bool(handedness[best_index] < 0),
    )


def _compute_residuals_deg(array: MicrophoneArray, true_azimuths_deg: Array, observed_deg: float) -> Array:
    """Return the angle between `observed_deg` and what `array` would report for each of `true_azimuths_deg`."""
    expected_directions = array.mirror_to_front(make_unit_vectors(true_azimuths_deg))
    return compute_angle_between_deg(expected_directions, make_unit_vectors(observed_deg))
