"""The Kalman filters of a track: one for azimuth, azimuth rate and inverse range, and a scalar one for elevation.

The range is never reported. It only determines the parallax: how fast a source drifts past a robot that translates.
"""

from __future__ import annotations

import math

from bnp_audition.arrays.geometry import compute_side_margin
from bnp_audition.arrays.manifold import to_elevation, wrap_angle
from bnp_audition.arrays.manifold_steering import HORIZONTAL_ARRAY, LINEAR_ARRAY, Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.motion.ego_motion import ROTATION_Z, TRANSLATION_X, TRANSLATION_Y
from bnp_audition.tracking.onset.state import (
    AZIMUTH,
    AZIMUTH_RATE,
    ESTABLISHED_TRACK_S,
    INVERSE_RANGE,
    STATE_SIZE,
    Timing,
    Track,
    TrackSlots,
    compute_track_distance,
    is_allocated,
)
from bnp_audition.utils.array_types import Array

# The initial standard deviations, in the units of the state. Those of the direction reflect the grid spacing.
_INITIAL_AZIMUTH_STD = math.radians(6.0)
_INITIAL_RATE_STD = math.radians(10.0)
_INITIAL_INVERSE_RANGE_STD = 0.3  # the process noise does not raise it above this
_INITIAL_ELEVATION_STD = 0.1

# The process noise: the standard deviations of random walks over one second, in the units of the state.
_AZIMUTH_NOISE_STD = math.radians(1.0)
_RATE_NOISE_STD = math.radians(8.0)
_INVERSE_RANGE_NOISE_STD = 0.045
_ELEVATION_NOISE_STD = 0.03
_MANEUVER_GAIN = 150.0  # raises the rate's noise variance while the innovations keep one sign

# The decay of the azimuth rate, per second. The track of a silent source comes to rest.
_ACTIVE_RATE_DECAY = 0.1
_SILENT_RATE_DECAY = 1.0
_SILENT_DECAY_DELAY_S = 0.5  # after the track becomes inactive

_MEAN_RATE_TIME_CONSTANT_S = 2.0
_INNOVATION_SMOOTHING_WEIGHT = 0.15  # of a new innovation in the moving average
_INNOVATION_INFORMATION_SCALE = 5.0  # a measurement with less than 1/5 of the prior's information is weighted less
_MIN_INFORMATION = 1e-6  # per square radian

_MAX_AZIMUTH_RATE = math.pi  # radians per second
_MAX_ELEVATION = 1.5  # radians
_MIN_VERSINE = -0.1
_MAX_VERSINE = 0.95
_MIRROR_HYSTERESIS = 0.05  # keeps a track of a tilted plane from alternating between two equally likely images

MIN_CROSSING_RATE = math.radians(2.0)
"""Two tracks can cross only if their azimuth rates differ by more than this, in radians per second."""
_MAX_CROSSING_DISTANCE = math.radians(14.0)
_MAX_CROSSING_SILENT_S = 2.0
_CROSSING_RATE_STD = math.radians(3.0)  # per second
_CROSSING_INFORMATION_SCALE = 0.15  # discounts the azimuth measurements of a crossing track

_compute_side_margin = helper(compute_side_margin)


@helper
def reset_direction(track: Track, azimuth: float, elevation_coordinate: float) -> None:
    """Move a track to a grid point and reset its covariance.

    Args:
        track: The track to modify.
        azimuth: In radians.
        elevation_coordinate: As defined in `arrays.manifold_steering`.
    """
    track.state[AZIMUTH] = azimuth
    track.mean_innovation = 0
    track.covariance[:] = 0
    track.covariance[AZIMUTH, AZIMUTH] = _INITIAL_AZIMUTH_STD**2
    track.covariance[AZIMUTH_RATE, AZIMUTH_RATE] = _INITIAL_RATE_STD**2
    track.covariance[INVERSE_RANGE, INVERSE_RANGE] = _INITIAL_INVERSE_RANGE_STD**2
    reset_elevation(track, elevation_coordinate)


@helper
def reset_elevation(track: Track, elevation_coordinate: float) -> None:
    """Move `track` to the `elevation_coordinate` of a grid point and reset that coordinate's variance."""
    track.elevation_coordinate = elevation_coordinate
    track.elevation_coordinate_variance = _INITIAL_ELEVATION_STD**2


@helper
def mark_crossings(geometry_type: int, tracks: TrackSlots) -> None:
    """Set `is_crossing` on the `tracks` that pass each other, as seen by an array of `geometry_type`.

    Their onsets cannot be told apart, so each coasts at its mean azimuth rate until they separate.
    """
    for track in tracks:
        track.is_crossing = False
        if not _can_cross(track):
            continue
        for other in tracks:
            if (
                _can_cross(other)
                and abs(track.mean_azimuth_rate - other.mean_azimuth_rate) > MIN_CROSSING_RATE
                and compute_track_distance(geometry_type, track, other) < _MAX_CROSSING_DISTANCE
            ):
                track.is_crossing = True
        if track.is_crossing:
            track.state[AZIMUTH_RATE] = track.mean_azimuth_rate
            for i in range(STATE_SIZE):
                track.covariance[AZIMUTH_RATE, i] = track.covariance[i, AZIMUTH_RATE] = 0
            track.covariance[AZIMUTH_RATE, AZIMUTH_RATE] = _CROSSING_RATE_STD**2


@helper
def _can_cross(track: Track) -> bool:
    return is_allocated(track) and track.active_s > ESTABLISHED_TRACK_S and track.silent_s < _MAX_CROSSING_SILENT_S


@helper
def predict_state(track: Track, timing: Timing, motion: Array) -> None:
    """Advance a track by one update interval: the Kalman prediction step.

    Args:
        track: The track to modify.
        timing: The update interval and the timeouts.
        motion: The motion increment over the interval, in the level frame, where the robot neither rolls nor pitches.
    """
    state, covariance = track.state, track.covariance
    interval_s = timing.update_interval_s
    x, y = math.cos(state[AZIMUTH]), math.sin(state[AZIMUTH])
    is_moving = track.silent_s < timing.hold_s + _SILENT_DECAY_DELAY_S
    rate_factor = 1 - interval_s * (_ACTIVE_RATE_DECAY if is_moving else _SILENT_RATE_DECAY)
    parallax = motion[TRANSLATION_X] * y - motion[TRANSLATION_Y] * x

    # The transition matrix is F = [[1, interval_s, parallax], [0, rate_factor, 0], [0, 0, 1]].
    state[AZIMUTH] += interval_s * state[AZIMUTH_RATE] + parallax * state[INVERSE_RANGE] - motion[ROTATION_Z]
    state[AZIMUTH_RATE] *= rate_factor

    # P ← F P Fᵀ + Q
    for i in range(STATE_SIZE):
        covariance[AZIMUTH, i] += interval_s * covariance[AZIMUTH_RATE, i] + parallax * covariance[INVERSE_RANGE, i]
        covariance[AZIMUTH_RATE, i] *= rate_factor
    for i in range(STATE_SIZE):
        covariance[i, AZIMUTH] += interval_s * covariance[i, AZIMUTH_RATE] + parallax * covariance[i, INVERSE_RANGE]
        covariance[i, AZIMUTH_RATE] *= rate_factor
    maneuver_factor = 1 + _MANEUVER_GAIN * track.mean_innovation**2
    covariance[AZIMUTH, AZIMUTH] += interval_s * _AZIMUTH_NOISE_STD**2
    covariance[AZIMUTH_RATE, AZIMUTH_RATE] += interval_s * _RATE_NOISE_STD**2 * maneuver_factor
    if covariance[INVERSE_RANGE, INVERSE_RANGE] < _INITIAL_INVERSE_RANGE_STD**2:
        covariance[INVERSE_RANGE, INVERSE_RANGE] += interval_s * _INVERSE_RANGE_NOISE_STD**2
    track.elevation_coordinate_variance += interval_s * _ELEVATION_NOISE_STD**2

    if track.silent_s > timing.hold_s:
        track.mean_innovation = 0
    if not track.is_crossing:
        time_constant_s = min(_MEAN_RATE_TIME_CONSTANT_S, track.active_s / 2 + interval_s)
        track.mean_azimuth_rate += (state[AZIMUTH_RATE] - track.mean_azimuth_rate) * interval_s / time_constant_s


@helper
def correct_azimuth(track: Track, gradient: float, information: float) -> None:
    """Apply the Kalman measurement update for the azimuth. The innovation is the Gauss-Newton step.

    Args:
        track: The track to modify.
        gradient: The derivative of the log-likelihood with respect to the azimuth, per radian.
        information: The inverse of the measurement variance, per square radian.
    """
    if not information > _MIN_INFORMATION:
        return
    state, covariance = track.state, track.covariance
    innovation = gradient / information
    if track.is_crossing:
        information *= _CROSSING_INFORMATION_SCALE
    cross_covariance = covariance[AZIMUTH].copy()
    prior_variance = cross_covariance[AZIMUTH]
    innovation_variance = prior_variance + 1 / information
    weight = _INNOVATION_SMOOTHING_WEIGHT * min(_INNOVATION_INFORMATION_SCALE * information * prior_variance, 1.0)
    track.mean_innovation += weight * (innovation / math.sqrt(innovation_variance) - track.mean_innovation)
    for i in range(STATE_SIZE):
        state[i] += cross_covariance[i] / innovation_variance * innovation
        for j in range(STATE_SIZE):
            covariance[i, j] -= cross_covariance[i] * cross_covariance[j] / innovation_variance
    if track.is_crossing:
        track.mean_azimuth_rate += prior_variance / innovation_variance * innovation / _MEAN_RATE_TIME_CONSTANT_S


@helper
def correct_elevation(track: Track, gradient: float, information: float) -> None:
    """Apply the Kalman measurement update for the elevation coordinate, in information form.

    Args:
        track: The track to modify.
        gradient: The derivative of the log-likelihood with respect to the elevation coordinate.
        information: The inverse of the measurement variance.
    """
    track.elevation_coordinate_variance = 1 / (1 / track.elevation_coordinate_variance + information)
    track.elevation_coordinate += track.elevation_coordinate_variance * gradient


@helper
def constrain_state(manifold: Manifold, track: Track) -> None:
    """Keep the angles of `track` within their ranges, and on the side that `manifold` reports."""
    if manifold.geometry_type == LINEAR_ARRAY:
        min_coordinate, max_coordinate = 0.0, 1.0
    elif manifold.geometry_type == HORIZONTAL_ARRAY:
        min_coordinate, max_coordinate = _MIN_VERSINE, _MAX_VERSINE
    else:
        min_coordinate, max_coordinate = -_MAX_ELEVATION, _MAX_ELEVATION
    track.elevation_coordinate = min(max(track.elevation_coordinate, min_coordinate), max_coordinate)
    track.state[AZIMUTH] = wrap_angle(track.state[AZIMUTH])
    track.state[AZIMUTH_RATE] = min(max(track.state[AZIMUTH_RATE], -_MAX_AZIMUTH_RATE), _MAX_AZIMUTH_RATE)
    if manifold.geometry_type != HORIZONTAL_ARRAY:
        _mirror_to_front(manifold, track)


@helper
def _mirror_to_front(manifold: Manifold, track: Track) -> None:
    """If `manifold` reports the mirror image of `track`, replace the track by that image, at rest."""
    normal, elevation = manifold.front_normal, to_elevation(manifold.geometry_type, track.elevation_coordinate)
    radius = math.cos(elevation)
    x, y = radius * math.cos(track.state[AZIMUTH]), radius * math.sin(track.state[AZIMUTH])
    z = math.sin(elevation)
    offset = 2 * (x * normal[0] + y * normal[1] + z * normal[2])
    if _compute_side_margin(normal, x, y, z) < -_MIRROR_HYSTERESIS * normal[2]:
        track.state[AZIMUTH] = math.atan2(y - offset * normal[1], x - offset * normal[0])
        if manifold.geometry_type != LINEAR_ARRAY:
            track.elevation_coordinate = math.asin(min(max(z - offset * normal[2], -1.0), 1.0))
        track.state[AZIMUTH_RATE] = track.mean_azimuth_rate = 0
