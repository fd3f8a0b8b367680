"""The conversion of a track's state to the estimate that is reported."""

from __future__ import annotations

import math
from dataclasses import dataclass

from bnp_audition.arrays.manifold import to_elevation, wrap_angle
from bnp_audition.arrays.manifold_steering import HORIZONTAL_ARRAY, LINEAR_ARRAY
from bnp_audition.dsp.jit import helper
from bnp_audition.motion.ego_motion import ROTATION_Z
from bnp_audition.tracking.onset.state import AZIMUTH, AZIMUTH_RATE, Timing, Track
from bnp_audition.utils.array_types import Array

_MEAN_ONSET_INTERVAL_S = 0.15  # of an active source; the time scale on which the activity probability falls
_MAX_LOG_ODDS = 50.0
# The errors from early reflections and from the array's construction, which no observation time removes.
_MIN_AZIMUTH_STD = math.radians(0.5)
_MIN_ELEVATION_STD = math.radians(2.0)


@dataclass(slots=True)
class TrackEstimate:
    """A record of one confirmed track at one update, in the level frame."""

    update_index: int
    """Counted from the start of the block."""
    activity_row: int
    """The row of the same track and update in the block's activities and power spectra."""
    slot: int
    serial_number: int
    azimuth_deg: float
    elevation_deg: float
    azimuth_std_deg: float
    elevation_std_deg: float
    """NaN on a linear array."""
    is_near_vertical: bool
    has_flatter_neighbor: bool
    """Whether the track is near vertical, and may be the ceiling reflection of an active track at its azimuth."""
    activity_probability: float
    power: float
    """As `Track.power`."""
    is_reflection: bool


@helper
def write_estimate(geometry_type: int, track: Track, timing: Timing, motion: Array, estimate: TrackEstimate) -> None:
    """Write the fields of an estimate that derive from the track's state.

    The onsets are about one update interval old, so the azimuth is extrapolated by that interval.

    Args:
        geometry_type: The geometry type of the array.
        track: The track.
        timing: The update interval and the timeouts.
        motion: The array's latest motion increment.
        estimate: The record to modify.
    """
    azimuth = track.state[AZIMUTH] + timing.update_interval_s * track.state[AZIMUTH_RATE] - motion[ROTATION_Z]
    azimuth_std = math.sqrt(track.covariance[AZIMUTH, AZIMUTH])
    inactivity_log_odds = (track.silent_s - timing.hold_s) / _MEAN_ONSET_INTERVAL_S
    estimate.serial_number = track.serial_number
    estimate.azimuth_deg = math.degrees(-wrap_angle(-azimuth))  # in (−180°, 180°]
    estimate.elevation_deg = math.degrees(to_elevation(geometry_type, track.elevation_coordinate))
    estimate.azimuth_std_deg = math.degrees(math.hypot(azimuth_std, _MIN_AZIMUTH_STD))
    estimate.elevation_std_deg = math.degrees(_compute_elevation_std(geometry_type, track))
    estimate.activity_probability = 1 / (1 + math.exp(min(inactivity_log_odds, _MAX_LOG_ODDS)))
    estimate.power = track.power
    estimate.is_reflection = track.is_reflection


@helper
def _compute_elevation_std(geometry_type: int, track: Track) -> float:
    """Return the standard deviation of the elevation in radians, or NaN if the array observes no elevation."""
    if geometry_type == LINEAR_ARRAY:
        return math.nan
    std = math.sqrt(track.elevation_coordinate_variance)
    if geometry_type == HORIZONTAL_ARRAY:  # the versine is nonlinear, so convert the ends of the interval
        upper = to_elevation(geometry_type, min(max(track.elevation_coordinate, 0.0) + std, 1.0))
        lower = to_elevation(geometry_type, track.elevation_coordinate - std)
        std = (upper - lower) / 2
    return math.hypot(std, _MIN_ELEVATION_STD)
