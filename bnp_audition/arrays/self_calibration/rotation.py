"""The estimation of an array from one rotation in place, and the checks that the recording supports it."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bnp_audition.arrays.formats.impulse_responses import project_onto_significant_axes
from bnp_audition.arrays.geometry import SPEED_OF_SOUND, MicrophoneArray
from bnp_audition.arrays.self_calibration.corrections import estimate_transfer_functions
from bnp_audition.arrays.self_calibration.delays import (
    MIN_COHERENCE,
    SEGMENT_S,
    DelayModel,
    SegmentDelays,
    estimate_delays,
    fit_delay_model,
)
from bnp_audition.arrays.self_calibration.onsets import WeightedOnsets
from bnp_audition.arrays.self_calibration.yaw import MIN_ROTATION_DEG, YawTrajectory
from bnp_audition.errors import InputError
from bnp_audition.utils.angles import wrap_angle_deg
from bnp_audition.utils.array_types import Array

_MIN_SEGMENT_COUNT = 24
_MAX_OUTLIER_FRACTION = 0.15
_INITIAL_SEGMENT_COUNT = 6  # most of these must be inliers, because the first speaker defines the front
_MAX_GAP_DEG = 45.0  # transfer functions are interpolated over at most this range of azimuths
_MIN_RELATIVE_POWER = 1e-3  # of a live microphone to the median one
_MIN_SPACING_M = 0.005  # between the horizontal positions of two microphones that the delays can tell apart
_MAX_SHAPE_ERROR = 0.25  # the relative RMS difference up to which the given positions are used

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RotationCalibration:
    """The result of `calibrate_by_rotation`."""

    array: MicrophoneArray
    """The array in the robot's frame, with its learned transfer functions."""
    coverage_deg: float
    """The range of azimuths from which the speaker was heard, in degrees; 360 for a full circle."""
    odometry_offset_s: float
    """The time by which the odometry lagged the audio, which was compensated; 0 if it was not significant."""
    odometry_scale: float
    """The ratio of the true rotation to the odometry's, which was compensated; 1 if it was not significant."""


def estimate_array_from_rotation(
    onsets: WeightedOnsets, yaw: YawTrajectory, nominal_array: MicrophoneArray | None
) -> RotationCalibration:
    """Return the array that explains the onsets of one stationary speaker, or raise `InputError`.

    Args:
        onsets: The onsets of the recording. The speaker is straight ahead at its start.
        yaw: The robot's yaw.
        nominal_array: The array as far as it is known, or None. Everything but its positions and its transfer
            functions is kept.
    """
    onsets = onsets.select_onsets(onsets.times_s <= yaw.times_s[-1])
    delays = estimate_delays(onsets)
    _validate_signals(onsets, delays)
    model = fit_delay_model(yaw.compute_azimuths_deg(delays.times_s), delays.advances_s)
    yaw = yaw.align_to_audio(delays, model.tolerance_s)
    azimuths_deg = yaw.compute_azimuths_deg(delays.times_s)
    model = fit_delay_model(azimuths_deg, delays.advances_s)
    is_inlier = model.compute_residuals(azimuths_deg, delays.advances_s) <= model.tolerance_s
    _validate_inliers(delays.times_s, is_inlier)
    odometry_azimuths_deg = yaw.compute_azimuths_deg(np.arange(0, onsets.duration_s, SEGMENT_S))
    start_deg, coverage_deg = _measure_coverage(azimuths_deg[is_inlier], odometry_azimuths_deg)
    if model.amplitude_s * SPEED_OF_SOUND < _MIN_SPACING_M / 2:
        raise InputError(
            "The direction of the sound does not change while the odometry rotates; give this recording's odometry, "
            "and use a speaker who is not on the robot."
        )
    yaw.validate_alignment(delays, model.tolerance_s)

    array, elevation_deg = _make_array(model, nominal_array)
    onsets = onsets.select_onsets(np.isin(onsets.times_s // SEGMENT_S, delays.segments[is_inlier]))
    measured = estimate_transfer_functions(array, onsets, yaw.compute_azimuths_deg(onsets.times_s), elevation_deg)
    unverified = ""
    if coverage_deg < 360:
        first_deg, last_deg = wrap_angle_deg([start_deg, start_deg + coverage_deg])
        unverified = f"azimuths outside the counterclockwise range from {first_deg:.0f}° to {last_deg:.0f}°."
    array = replace(array, transfer_functions=measured, unverified=unverified)
    return RotationCalibration(array, coverage_deg, yaw.time_offset_s, yaw.scale)


def _validate_signals(onsets: WeightedOnsets, delays: SegmentDelays) -> None:
    """Raise `InputError` if a microphone does not receive the speaker, or if there is too little speech."""
    remedy = "repair it, or list the microphones' `channels` in an array file and give that with --array"
    powers = np.square(abs(onsets.vectors)).sum(axis=0)
    if powers.min() < _MIN_RELATIVE_POWER * np.median(powers):
        raise InputError(f"Microphone {powers.argmin()} (counting from 0) is silent; {remedy}.")
    if len(delays.segments) < _MIN_SEGMENT_COUNT:
        raise InputError(
            f"The recording has {len(delays.segments) * SEGMENT_S:.1f} s of clear speech, and at least "
            f"{_MIN_SEGMENT_COUNT * SEGMENT_S:g} s is required; speak throughout a rotation of about 30 s, 1 to 2 m "
            "from the robot, with no other source active."
        )
    coherences = delays.coherences.mean(axis=0)
    if coherences.min() < MIN_COHERENCE:
        raise InputError(f"Microphone {coherences.argmin()} (counting from 0) is incoherent with the others; {remedy}.")


def _validate_inliers(times_s: Array, is_inlier: Array) -> None:
    """Raise `InputError` unless nearly all segments, and most of the first ones, follow the odometry."""
    if 1 - is_inlier.mean() > _MAX_OUTLIER_FRACTION:
        start_s, end_s = np.percentile(times_s[~is_inlier], [10, 90])
        raise InputError(
            f"The direction of {1 - is_inlier.mean():.0%} of the sound, mostly from {start_s:.0f} to {end_s:.0f} s, "
            "does not follow the odometry: there is a second source, or the odometry does not match the audio; "
            "record one stationary speaker, and give that recording's odometry."
        )
    if is_inlier[:_INITIAL_SEGMENT_COUNT].mean() < 0.5:
        raise InputError(
            f"The sound until {times_s[_INITIAL_SEGMENT_COUNT]:.0f} s comes from a second source, or the speaker moved "
            "after it, so the front is ambiguous; record one stationary speaker who starts straight ahead."
        )


def _measure_coverage(azimuths_deg: Array, odometry_azimuths_deg: Array) -> tuple[float, float]:
    """Return the start and the length, in degrees, of the counterclockwise arc that `azimuths_deg` cover.

    Raises:
        InputError: If the arc is too short, has a gap, or is much shorter than that of `odometry_azimuths_deg`.
    """
    sorted_deg = np.sort(wrap_angle_deg(azimuths_deg))
    gaps_deg = np.diff(sorted_deg, append=sorted_deg[0] + 360)
    *_, second_largest, largest = np.argsort(gaps_deg)
    if gaps_deg[largest] <= _MAX_GAP_DEG:
        return 0.0, 360.0
    coverage_deg = float(360 - gaps_deg[largest])
    if coverage_deg < MIN_ROTATION_DEG:
        raise InputError(
            f"There is speech during only {coverage_deg:.0f}° of the rotation, and at least {MIN_ROTATION_DEG:.0f}° "
            "is required; speak throughout the rotation."
        )
    is_largest_gap_traversed = min(np.ptp(odometry_azimuths_deg), 360) - coverage_deg > _MAX_GAP_DEG
    gap = largest if is_largest_gap_traversed else second_largest
    if gaps_deg[gap] > _MAX_GAP_DEG:
        first_deg, last_deg = wrap_angle_deg([sorted_deg[gap], sorted_deg[gap] + gaps_deg[gap]])
        raise InputError(
            f"There is no speech while the speaker's azimuth is from {first_deg:.0f}° to {last_deg:.0f}°; "
            "speak throughout the rotation, and rotate more slowly."
        )
    return float(sorted_deg[largest] + gaps_deg[largest]), coverage_deg


def _make_array(model: DelayModel, nominal_array: MicrophoneArray | None) -> tuple[MicrophoneArray, float]:
    """Return an array without transfer functions that fits `model`, and the speaker's elevation in degrees.

    A rotation about z observes the horizontal positions times the cosine of the speaker's elevation. The heights and
    that cosine are known only from `nominal_array`; otherwise the array is horizontal and the elevation is 0°.
    """
    speed_of_sound = SPEED_OF_SOUND if nominal_array is None else nominal_array.speed_of_sound
    coefficients_m = speed_of_sound * model.coefficients_s.T
    if nominal_array is not None:
        if (aligned := _align_positions(nominal_array.positions, coefficients_m)) is not None:
            return replace(nominal_array, positions=aligned[0], transfer_functions=None), aligned[1]
        _logger.warning("The given positions do not fit the delays in this channel order; using learned positions.")
    positions = project_onto_significant_axes(coefficients_m * [1, 1, 0])
    distances_m = scipy.spatial.distance.pdist(positions)
    if distances_m.min() < _MIN_SPACING_M:
        first, second = np.transpose(np.triu_indices(len(positions), 1))[distances_m.argmin()]
        raise InputError(
            f"Microphones {first} and {second} (counting from 0) have the same delays, so one is a copy of the other "
            "or is directly above it; give their `channels` and positions with --array."
        )
    if nominal_array is None:
        return MicrophoneArray(positions), 0.0
    return replace(nominal_array, positions=positions, transfer_functions=None), 0.0


def _align_positions(positions: Array, coefficients_m: Array) -> tuple[Array, float] | None:
    """Return `positions` in the robot's frame and the speaker's elevation in degrees, or None if they do not fit.

    Both arguments have shape (microphones, 3). `coefficients_m` holds `DelayModel.coefficients_s` as path lengths.
    """
    positions = positions - positions.mean(axis=0)
    horizontal, heights, observed = positions[:, :2], positions[:, 2], coefficients_m[:, :2]
    left_vectors, singular_values, right_vectors = np.linalg.svd(horizontal.T @ observed)  # orthogonal Procrustes
    rotation, scale = left_vectors @ right_vectors, singular_values.sum() / np.square(horizontal).sum()
    if np.linalg.norm(scale * horizontal @ rotation - observed) > _MAX_SHAPE_ERROR * np.linalg.norm(observed):
        return None
    # A horizontal reflection is half a rotation about a horizontal axis. A vertical plane or a line does not show it.
    if singular_values[1] > 0.01 * singular_values[0]:
        heights = heights * np.sign(np.linalg.det(rotation))
    if np.linalg.norm(heights) > _MAX_SHAPE_ERROR * np.linalg.norm(horizontal):
        sine = heights @ coefficients_m[:, 2] / (heights @ heights)
    else:
        sine = np.sqrt(max(1 - scale**2, 0))
    # A body between the microphones lengthens the paths, as if the array were larger.
    aligned = np.hypot(scale, sine) * np.column_stack([horizontal @ rotation, heights])
    return aligned.round(4), float(np.degrees(np.arctan2(sine, scale)))
