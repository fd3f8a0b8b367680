"""The state of the onset tracker, as records that the kernels modify in place."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from bnp_audition.arrays.manifold import to_versine, wrap_angle
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.records import RecordArray
from bnp_audition.utils.array_types import Array

SLOT_COUNT = 16
"""The maximum number of simultaneous tracks, including the inactive ones."""
MIN_SOURCE_SEPARATION = math.radians(20.0)
"""No track starts closer than this to an active track."""
ESTABLISHED_TRACK_S = 1.0
"""A track is established once it has been active for this long."""
_MIN_VERTICAL_VERSINE = 1 - math.cos(math.radians(65.0))

# The indices of the Kalman state vector.
AZIMUTH = 0  # radians
AZIMUTH_RATE = 1  # radians per second
INVERSE_RANGE = 2  # per meter
STATE_SIZE = 3


@dataclass
class Track:
    """The record in one track slot."""

    serial_number: int
    """Unique to the track, from 1. It is 0 in a free slot."""
    is_confirmed: bool
    is_crossing: bool
    """Whether the track is passing another one."""
    is_in_mixture: bool
    """Whether the track is a mixture component in the current update."""
    state: Annotated[Array, (STATE_SIZE,)]
    covariance: Annotated[Array, (STATE_SIZE, STATE_SIZE)]
    elevation_coordinate: float
    """As defined in `arrays.manifold_steering`. It has a scalar Kalman filter of its own."""
    elevation_coordinate_variance: float
    mean_azimuth_rate: float
    """The azimuth rate averaged over seconds, in radians per second."""
    mean_innovation: float
    """The moving average of the normalized azimuth innovations, which detects a maneuver."""
    mixture_weight: float
    """The moving average of the track's weight in the mixture."""
    detection_score: float
    """The leaky sum of the log-likelihood ratios for the source's presence."""
    confirmation_score: float
    """The evidence that an unconfirmed track has accumulated."""
    silent_s: float
    """The time since the source was last detected."""
    active_s: float
    """The total time for which the track has been active."""
    duplicate_s: float
    """The time for which the track has coincided with an older one."""
    coasted_azimuth: float
    """The azimuth in radians that the prediction has added for the source's own motion since it was last detected."""
    detected_azimuth_rate: float
    """`mean_azimuth_rate` at the last detection."""
    detected_azimuth_variance: float
    """The variance of the azimuth at the last detection, in square radians."""
    is_reflection: bool
    """Whether the track follows a reflection of another track's source."""
    power: float
    """The moving average of the source's power at one microphone, summed over the STFT bins of the band."""


type TrackSlots = RecordArray[Track]


@dataclass
class SharedState:
    """The record of the state that belongs to no single track."""

    last_serial_number: int
    log_concentration: float
    """Estimated online: how closely the onsets of a source match its steering vector."""
    clutter_fraction: float
    """Estimated online: the fraction of the background onsets that are plane waves from arbitrary directions."""
    model_index: int
    """Estimated online: the propagation model in use."""
    strong_update_count: int
    """The number of updates so far that had enough strong onsets to compare the models."""


class Timing(NamedTuple):
    """The update interval, and the two timeouts of `TrackerSettings`."""

    update_interval_s: float
    hold_s: float
    keep_s: float


@helper
def is_allocated(track: Track) -> bool:
    """Return whether the slot `track` holds a track."""
    return track.serial_number > 0


@helper
def is_active(track: Track, timing: Timing) -> bool:
    """Return whether the source of `track` was detected within the last `timing.hold_s` seconds."""
    return is_allocated(track) and track.silent_s < timing.hold_s


@helper
def is_near_vertical(geometry_type: int, elevation_coordinate: float) -> bool:
    """Return whether `elevation_coordinate`, on an array of `geometry_type`, is above or below the robot.

    Wheel noise, a ceiling fan and hum on all channels appear there. Such a track is reported only if it is speech.
    """
    return to_versine(geometry_type, elevation_coordinate) > _MIN_VERTICAL_VERSINE


@helper
def compute_distance(geometry_type: int, track: Track, azimuth: float, elevation_coordinate: float) -> float:
    """Return the azimuth difference in radians between a track and a direction; infinite if only one is near vertical.

    The elevation is otherwise ignored, because floor and ceiling reflections have the azimuth of their source.

    Args:
        geometry_type: The geometry type of the array.
        track: The track.
        azimuth: The azimuth of the direction, in radians.
        elevation_coordinate: The elevation coordinate of the direction.
    """
    is_track_vertical = is_near_vertical(geometry_type, track.elevation_coordinate)
    if is_track_vertical != is_near_vertical(geometry_type, elevation_coordinate):
        return math.inf
    return abs(wrap_angle(track.state[AZIMUTH] - azimuth))


@helper
def compute_track_distance(geometry_type: int, track: Track, other: Track) -> float:
    """Return `compute_distance` between `track` and the direction of `other`, on an array of `geometry_type`."""
    return compute_distance(geometry_type, track, other.state[AZIMUTH], other.elevation_coordinate)
