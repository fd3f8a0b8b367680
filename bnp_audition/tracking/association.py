"""Data association: the one model that decides whether a direction belongs to a known source.

Azimuths are compared after compensating for the robot's ego-motion, that is, in the odometry frame. A source that was
stationary is expected where it was last detected, however long its pause, so its neighbor cannot inherit its id. A
source that was moving is expected anywhere along its extrapolated path, because it may have stopped at any time.

The onset tracker's kernel, the offline trajectories and the Gibbs sampler's windows call the functions of the model.
The trackers that detect directions without ids use them through `TrackAssociator`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import Direction, TrackedSource
from bnp_audition.dsp.jit import helper
from bnp_audition.motion.ego_motion import ROTATION_Z, RobotMotion
from bnp_audition.utils.angles import make_unit_vector, wrap_angle_deg
from bnp_audition.utils.array_types import Array

TENTATIVE_ID = 0
"""The id of a detection, and of a track that is not yet confirmed."""
DETECTION_STD_DEG = 4.0
"""The standard deviation of the azimuth of a detector that does not estimate it."""
RATE_WINDOW_S = 3.0
"""The azimuth rate of a source is averaged over at most this long."""

_SWAY_STD_DEG = 3.0  # a stationary speaker's head moves by about 8 cm at a distance of 1.5 m
_SWAY_RATE_DEG_PER_S = 1.5  # a lower azimuth rate is attributed to that movement
_GATE_STD_COUNT = 3.0
_MAX_GATE_DEG = 35.0
_MAX_EXTRAPOLATION_S = 4.0
_MAX_DISPLACEMENT_DEG = 60.0
# Both are fractions of the extrapolated displacement. The gate widens because a moving source may change its speed.
# The penalty makes a stationary source on the path the better match, since its prediction is more specific.
_GATE_GROWTH_FRACTION = 0.6
_PATH_PENALTY_FRACTION = 0.15
# In one dimension, two assignments often have exactly the same total distance. An exponent just below 1 breaks the
# tie in favor of the one with the closest pair, where rounding errors would decide otherwise.
_COST_EXPONENT = 0.99
_HANGOVER_S = 0.25  # a gap up to this length is inside a phrase, so the source stays active


@helper
def predict_displacement_deg(rate_deg_per_s: float, std_deg: float, observed_s: float, pause_s: float) -> float:
    """Return the signed azimuth in degrees that a source covers during a pause. It is 0 for a stationary source.

    Args:
        rate_deg_per_s: The mean azimuth rate before the pause. The part of it that noise can explain is discarded.
        std_deg: The standard deviation of the azimuths from which the rate was estimated.
        observed_s: The time for which the source was observed.
        pause_s: The duration of the pause.
    """
    noise_rate = _SWAY_RATE_DEG_PER_S + 2 * std_deg / min(max(observed_s, 1e-3), RATE_WINDOW_S)
    displacement_deg = max(abs(rate_deg_per_s) - noise_rate, 0.0) * min(pause_s, _MAX_EXTRAPOLATION_S)
    return math.copysign(min(displacement_deg, _MAX_DISPLACEMENT_DEG), rate_deg_per_s)


@helper
def compute_path_distance_deg(offset_deg: float, displacement_deg: float) -> float:
    """Return the association distance in degrees of a direction from a source.

    Args:
        offset_deg: The azimuth of the direction minus that of the source's last detection. It need not be wrapped.
        displacement_deg: The result of `predict_displacement_deg` for the source.
    """
    midpoint_offset_deg = (offset_deg - displacement_deg / 2 + 180) % 360 - 180
    path_length_deg = abs(displacement_deg)
    return max(abs(midpoint_offset_deg) - path_length_deg / 2, 0.0) + _PATH_PENALTY_FRACTION * path_length_deg


@helper
def compute_gate_deg(std_deg: float, displacement_deg: float) -> float:
    """Return the largest association distance, in degrees, at which a direction belongs to a source.

    Args:
        std_deg: The standard deviation of the measured difference of the two azimuths.
        displacement_deg: The result of `predict_displacement_deg` for the source.
    """
    gate_deg = _GATE_STD_COUNT * math.hypot(std_deg, _SWAY_STD_DEG) + _GATE_GROWTH_FRACTION * abs(displacement_deg)
    return min(gate_deg, _MAX_GATE_DEG)


def assign_detections(distances_deg: Array, gates_deg: Array) -> list[tuple[int, int]]:
    """Return the (track index, detection index) pairs of the minimum-cost assignment, closest pair first.

    `distances_deg` has shape (tracks, detections), and `gates_deg`, of shape (tracks,), holds the maximum distance
    for each track. A pair outside its gate is never returned. It costs only slightly more than a pair at the widest
    possible gate, so that a close pair is not broken up just to make two distant ones.
    """
    is_within_gate = distances_deg <= gates_deg[:, None]
    costs = np.where(is_within_gate, distances_deg, _MAX_GATE_DEG + 1) ** _COST_EXPONENT
    track_indices, detection_indices = scipy.optimize.linear_sum_assignment(costs)
    pairs = zip(track_indices.tolist(), detection_indices.tolist(), strict=True)
    return sorted((pair for pair in pairs if is_within_gate[pair]), key=lambda pair: distances_deg[pair])


@dataclass
class _Track:
    source: TrackedSource
    """The latest detection, with the track's id."""
    detected_duration_s: float = 0.0
    time_since_detection_s: float = 0.0
    rate_deg_per_s: float = 0.0
    """The moving average of the azimuth rate."""

    @property
    def is_confirmed(self) -> bool:
        return self.source.id != TENTATIVE_ID

    @property
    def displacement_deg(self) -> float:
        return predict_displacement_deg(
            self.rate_deg_per_s, DETECTION_STD_DEG, self.detected_duration_s, self.time_since_detection_s
        )


class TrackAssociator:
    """Assigns detections to tracks by azimuth, and creates, confirms and deletes the tracks.

    A detection that is assigned to no track starts a tentative one, which is deleted at its first missed detection.

    Args:
        ids: The source of nonzero ids for confirmed tracks.
        interval_s: Time between calls of `update_tracks`, in seconds.
        confirmation_s: Time for which a tentative track must be detected to be confirmed, in seconds.
        timeout_s: Time without a detection after which a confirmed track is deleted, in seconds.
        motion: The robot's ego-motion. The tracks are compensated for its rotation.
        array: If given, the compensated tracks stay in the half-space that this array reports.
    """

    def __init__(
        self,
        ids: Iterator[int],
        *,
        interval_s: float,
        confirmation_s: float,
        timeout_s: float,
        motion: RobotMotion | None = None,
        array: MicrophoneArray | None = None,
    ) -> None:
        self._motion = motion
        self._array = array
        self._update_count = 0
        self._ids = ids
        self._interval_s = interval_s
        self._confirmation_s = confirmation_s
        self._timeout_s = timeout_s
        self._tracks: list[_Track] = []

    def update_tracks(self, detections: Sequence[TrackedSource]) -> tuple[TrackedSource, ...]:
        """Advance by one interval with `detections`, whose ids are `TENTATIVE_ID`, and return the confirmed sources."""
        self._update_count += 1
        self._compensate_rotation()
        for track in self._tracks:
            track.time_since_detection_s += self._interval_s
        pairs = self._associate_detections(detections)
        for track_index, detection_index in pairs:
            self._record_detection(self._tracks[track_index], detections[detection_index])
        assigned_indices = {detection_index for _, detection_index in pairs}
        for detection_index, detection in enumerate(detections):
            if detection_index not in assigned_indices:
                self._tracks.append(_Track(detection))
                self._record_detection(self._tracks[-1], detection)
        self._tracks = [track for track in self._tracks if not self._has_expired(track)]
        return tuple(_make_reported_source(track) for track in self._tracks if track.is_confirmed)

    def _compensate_rotation(self) -> None:
        if self._motion is None:
            return
        times_s = self._interval_s * np.array([self._update_count - 1, self._update_count])
        rotation_deg = math.degrees(self._motion.compute_increments(times_s)[0, ROTATION_Z])
        for track in self._tracks:
            vector = make_unit_vector(track.source.azimuth_deg - rotation_deg, track.source.elevation_deg)
            direction = Direction.from_vector(vector if self._array is None else self._array.mirror_to_front(vector))
            track.source = replace(track.source, azimuth_deg=direction.azimuth_deg)

    def _associate_detections(self, detections: Sequence[TrackedSource]) -> list[tuple[int, int]]:
        distances_deg = np.empty((len(self._tracks), len(detections)))
        gates_deg = np.empty(len(self._tracks))
        for index, track in enumerate(self._tracks):
            displacement_deg = track.displacement_deg
            gates_deg[index] = compute_gate_deg(DETECTION_STD_DEG, displacement_deg)
            distances_deg[index] = [
                compute_path_distance_deg(detection.azimuth_deg - track.source.azimuth_deg, displacement_deg)
                for detection in detections
            ]
        return assign_detections(distances_deg, gates_deg)

    def _record_detection(self, track: _Track, detection: TrackedSource) -> None:
        if elapsed_s := track.time_since_detection_s:
            step_deg = float(wrap_angle_deg(detection.azimuth_deg - track.source.azimuth_deg))
            window_s = max(min(track.detected_duration_s, RATE_WINDOW_S / 2), elapsed_s)
            track.rate_deg_per_s += (step_deg - track.rate_deg_per_s * elapsed_s) / window_s
        track.detected_duration_s += self._interval_s
        track.time_since_detection_s = 0.0
        source_id = track.source.id
        # Half an interval of tolerance rounds `confirmation_s` to the nearest number of updates.
        if not track.is_confirmed and track.detected_duration_s > self._confirmation_s - self._interval_s / 2:
            source_id = next(self._ids)
        track.source = replace(detection, id=source_id)

    def _has_expired(self, track: _Track) -> bool:
        return track.time_since_detection_s > (self._timeout_s if track.is_confirmed else 0)


def _make_reported_source(track: _Track) -> TrackedSource:
    if track.time_since_detection_s <= _HANGOVER_S:
        return track.source
    return replace(track.source, active=False, probability=0.0)
