"""Offline assembly of a tracker's output into one trajectory for each source, by the model of `association`.

A tracklet is a run of observations with one id and no jump in azimuth. The tracker's ids expire, and it decides from
the first onsets of an utterance, so the tracklets are associated again with all of their observations.
"""

from __future__ import annotations

import itertools
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.tracking.association import (
    RATE_WINDOW_S,
    compute_gate_deg,
    compute_path_distance_deg,
    predict_displacement_deg,
)
from bnp_audition.tracking.trajectories import COLUMN_COUNT, Trajectory
from bnp_audition.utils.angles import wrap_angle_deg
from bnp_audition.utils.array_types import Array

_MIN_OBSERVATION_PROBABILITY = 0.95  # a source with a lower probability only repeats an earlier observation
# The tracker needs time to recognize a reflection. A track was one from its start if it is marked as one for this long,
# relative to the time for which it was observed as a source.
_MIN_REFLECTION_RATIO = 0.5
_MIN_PAUSE_S = 0.1  # between two observations; the source of a track can change only in a pause
_COINCIDENCE_TOLERANCE_S = 0.15  # observations this close in time are simultaneous
_MAX_HANDOVER_S = 0.5  # two tracklets that are simultaneous for longer are one source only if they are duplicates
_MIN_RESOLUTION_DEG = 6.0  # of two simultaneous sources
_RESOLUTION_STD_COUNT = 3.0
_MAX_DRIFT_DEG = 35.0  # of a track that has left its source for the reflections beside it
_END_DURATION_S = 0.6  # the azimuth at one end of a tracklet is a median over this long, which spans its convergence
_MAX_FIT_OBSERVATION_COUNT = 500
_OUTLIER_FRACTION = 0.05  # of the precision, on each side of the azimuth range of a source
_INVERSE_RANGES = np.linspace(0, 2, 41)  # per meter; the candidates for the position of a source
_PRIOR_INVERSE_RANGE = 0.5
_INVERSE_RANGE_STD = 0.3

# The strength of a source is its energy in this much of its loudest time. A weak source gains nothing from lasting
# longer than that, and a click does not outrank speech.
_STRENGTH_DURATION_S = 5.0
# A trajectory is spurious if it is simultaneous with a stronger one, much shorter, and either brief or much weaker.
_MIN_SPURIOUS_COINCIDENT_FRACTION = 0.7  # of its observations
_MAX_SPURIOUS_DURATION_RATIO = 0.3
_MAX_BRIEF_S = 0.5
_MAX_SPURIOUS_POWER_RATIO = 0.1


class _Bearing(NamedTuple):
    """The direction of a source in the odometry frame, from one position of the array."""

    position: complex
    """x + iy, in meters."""
    azimuth_deg: float
    std_deg: float
    rate_deg_per_s: float = 0.0
    observed_s: float = 0.0


class _ArrayPoses(NamedTuple):
    """The pose of the array in the odometry frame at each update."""

    times_s: Array
    headings_deg: Array
    positions: Array
    """x + iy, in meters."""


class _Tracklet:
    """A `trajectory`, with the statistics of its azimuths in the odometry frame that the array's `poses` define."""

    def __init__(self, trajectory: Trajectory, poses: _ArrayPoses) -> None:
        self.trajectory = trajectory
        self.start_s, self.end_s = trajectory.times_s[[0, -1]].tolist()
        self._poses = poses

    @cached_property
    def median(self) -> _Bearing:
        """The precision-weighted median bearing."""
        position, azimuths_deg, precisions = self._distribution
        return _Bearing(position, _compute_quantile(azimuths_deg, precisions, 0.5), float(precisions.mean() ** -0.5))

    @cached_property
    def is_moving(self) -> bool:
        """Whether the azimuths span more than the gate of a stationary source, so that no direction represents them."""
        _, azimuths_deg, precisions = self._distribution
        lowest_deg = _compute_quantile(azimuths_deg, precisions, _OUTLIER_FRACTION)
        highest_deg = _compute_quantile(azimuths_deg, precisions, 1 - _OUTLIER_FRACTION)
        return highest_deg - lowest_deg > 2 * compute_gate_deg(self.median.std_deg, 0.0)

    @cached_property
    def is_mostly_stationary(self) -> bool:
        """Whether `median` represents the source. That is also so if its track finally drifts away."""
        _, azimuths_deg, precisions = self._distribution
        median_deviation_deg = _compute_quantile(abs(azimuths_deg - self.median.azimuth_deg), precisions, 0.5)
        return median_deviation_deg < compute_gate_deg(self.median.std_deg, 0.0) / 2

    @cached_property
    def first_bearing(self) -> _Bearing:
        return self._fit_bearing(self.start_s, self.start_s + RATE_WINDOW_S, at_end=False)

    @cached_property
    def last_bearing(self) -> _Bearing:
        return self._fit_bearing(self.end_s - RATE_WINDOW_S, math.inf, at_end=True)

    def _fit_bearing(self, start_s: float, end_s: float, *, at_end: bool) -> _Bearing:
        """Fit a line to the azimuths in [`start_s`, `end_s`), and return its first point, or `at_end` its last."""
        segment = self.trajectory.get_segment(start_s, end_s)
        positions, azimuths_deg = self._transform_to_odometry_frame(segment)
        index = -1 if at_end else 0
        parallax_deg = _compute_parallax_deg(positions - positions[index], azimuths_deg[index])
        azimuths_deg = azimuths_deg - _PRIOR_INVERSE_RANGE * parallax_deg
        weights = segment.precisions / segment.precisions.sum()
        times_s = segment.times_s - weights @ segment.times_s
        rate = float((weights * times_s) @ azimuths_deg / (weights @ times_s**2 + 1e-9))
        is_near_end = abs(times_s - times_s[index]) < _END_DURATION_S
        azimuth_deg = float(np.median((azimuths_deg - rate * (times_s - times_s[index]))[is_near_end]))
        std_deg = float(segment.precisions.mean() ** -0.5)
        return _Bearing(complex(positions[index]), azimuth_deg, std_deg, rate, float(np.ptp(times_s)))

    def crop_after(self, time_s: float) -> _Tracklet:
        """Return the part up to and including `time_s`, which must not precede `start_s`."""
        if time_s >= self.end_s:
            return self
        return _Tracklet(self.trajectory.get_segment(-math.inf, math.nextafter(time_s, math.inf)), self._poses)

    def merge(self, other: _Tracklet) -> _Tracklet:
        """Return the union with `other`, whose observations replace the simultaneous ones of this tracklet."""
        own = self.trajectory
        if other.start_s <= self.end_s:
            own = replace(own, observations=own.observations[~_find_coincident(own, other.trajectory)])
        union = replace(own, observations=np.concatenate([own.observations, other.trajectory.observations]))
        order = np.argsort(union.times_s, kind="stable")
        return _Tracklet(replace(union, observations=union.observations[order]), self._poses)

    @cached_property
    def _distribution(self) -> tuple[complex, Array, Array]:
        """A position of the array, a sample of the azimuths in degrees from there, and their precisions.

        The parallax is removed for the range at which a stationary source fits the azimuths best.
        """
        stride = 1 + len(self.trajectory.times_s) // _MAX_FIT_OBSERVATION_COUNT
        sample = replace(self.trajectory, observations=self.trajectory.observations[::stride])
        positions, azimuths_deg = self._transform_to_odometry_frame(sample)
        index = len(positions) // 2
        offsets = positions - positions[index]
        if offsets.any():
            direction = np.exp(1j * np.radians(azimuths_deg[index]))
            parallaxes_deg = np.degrees(np.angle(1 - _INVERSE_RANGES[:, None] * offsets / direction))
            residuals_deg = azimuths_deg - np.unwrap(parallaxes_deg, period=360)
            azimuths_deg = residuals_deg[residuals_deg.std(axis=1).argmin()]
        return complex(positions[index]), azimuths_deg, sample.precisions

    def _transform_to_odometry_frame(self, segment: Trajectory) -> tuple[Array, Array]:
        """Return the array's position and the unwrapped azimuth in degrees, for each observation of `segment`."""
        indices = np.searchsorted(self._poses.times_s, segment.times_s)
        azimuths_deg = np.unwrap(segment.azimuths_deg + self._poses.headings_deg[indices], period=360)
        return self._poses.positions[indices], azimuths_deg


def collect_trajectories(
    updates: Iterable[TrackerUpdate], rate: int, is_excluded: Callable[[float], bool], motion: RobotMotion | None = None
) -> tuple[list[Trajectory], list[Trajectory]]:
    """Merge a tracker's output into one trajectory for each source.

    A speaker who resumes at the direction where they paused is one source, whatever ids the tracker gave them.

    Args:
        updates: All updates of the tracker, at a constant interval.
        rate: Sample rate in hertz.
        is_excluded: Returns whether to ignore an observation, given its azimuth in degrees.
        motion: The robot's ego-motion, or None if the array is stationary.

    Returns:
        The trajectories of the sources in descending order of strength, and the discarded ones: those that are short,
        weak and simultaneous with a stronger one, and then those that the tracker recognized as reflections.
    """
    times_s, tracks, reflections = _read_tracks(updates, rate, is_excluded)
    if not tracks:
        return [], reflections
    interval_s = float(times_s[0])
    headings, positions = np.zeros((2, len(times_s))) if motion is None else motion.compute_array_poses(times_s)
    poses = _ArrayPoses(times_s, np.degrees(headings), positions)
    tracklets = [tracklet for track in tracks for tracklet in _split_at_jumps(track, poses)]
    # A merged tracklet has a more accurate median than its parts, so it may match another one in the next pass.
    while len(merged := _merge_tracklets(tracklets, interval_s)) < len(tracklets):
        tracklets = merged

    trajectories: dict[int, Trajectory] = {}
    unused_ids = itertools.count(max(track.id for track in tracks + reflections) + 1)
    for tracklet in merged:
        source_id = next(unused_ids) if tracklet.trajectory.id in trajectories else tracklet.trajectory.id
        trajectories[source_id] = Trajectory(source_id, tracklet.trajectory.observations, tracklet.is_moving)

    strength_count = round(_STRENGTH_DURATION_S / interval_s)
    sources: list[Trajectory] = []
    spurious: list[Trajectory] = []
    for trajectory in sorted(trajectories.values(), key=lambda t: -np.sort(t.powers)[-strength_count:].sum()):
        (spurious if _is_spurious(trajectory, sources, interval_s) else sources).append(trajectory)
    return sources, spurious + reflections


def _read_tracks(
    updates: Iterable[TrackerUpdate], rate: int, is_excluded: Callable[[float], bool]
) -> tuple[Array, list[Trajectory], list[Trajectory]]:
    """Return the time of each of `updates` in seconds, and the observations of each id: of sources, of reflections."""
    reflection_counts: Counter[int] = Counter()
    times_s = array("d")
    observations_by_id: dict[int, array[float]] = {}
    for update in updates:
        times_s.append(update.sample / rate)
        for source_id in update.reflection_ids:
            reflection_counts[source_id] += 1
        for source in update.sources:
            if source.probability > _MIN_OBSERVATION_PROBABILITY and not is_excluded(source.azimuth_deg):
                precision = source.azimuth_std_deg**-2
                power = 10 ** (source.level_db / 10)
                row = (times_s[-1], source.azimuth_deg, source.elevation_deg, precision, power)
                observations_by_id.setdefault(source.id, array("d")).extend(row)
    tracks: list[Trajectory] = []
    reflections: list[Trajectory] = []
    for source_id, observations in observations_by_id.items():
        # A precision or power that the tracker does not estimate is NaN, and becomes 1.
        track = Trajectory(source_id, np.nan_to_num(np.reshape(observations, (-1, COLUMN_COUNT)), nan=1.0))
        is_reflection = reflection_counts[source_id] > _MIN_REFLECTION_RATIO * len(track.times_s)
        (reflections if is_reflection else tracks).append(track)
    return np.array(times_s), tracks, reflections


def _split_at_jumps(track: Trajectory, poses: _ArrayPoses) -> list[_Tracklet]:
    """Split `track` at each pause after which it continues outside the gate: there it has passed to another source."""
    pause_indices = np.flatnonzero(np.diff(track.times_s) > _MIN_PAUSE_S) + 1
    tracklets: list[_Tracklet] = []
    for observations in np.split(track.observations, pause_indices):
        run = _Tracklet(Trajectory(track.id, observations), poses)
        if tracklets and _compute_sequential_distance_deg(tracklets[-1], run) < math.inf:
            tracklets[-1] = tracklets[-1].merge(run)
        else:
            tracklets.append(run)
    return tracklets


def _merge_tracklets(tracklets: list[_Tracklet], interval_s: float) -> list[_Tracklet]:
    """Merge each tracklet, in order of start time, into the nearest earlier one within the gate."""
    merged: list[_Tracklet] = []
    for tracklet in sorted(tracklets, key=lambda tracklet: tracklet.start_s):
        distances_deg = [_compute_distance_deg(earlier, tracklet, interval_s) for earlier in merged]
        if min(distances_deg, default=math.inf) < math.inf:
            index = int(np.argmin(distances_deg))
            merged[index] = merged[index].merge(tracklet)
        else:
            merged.append(tracklet)
    return merged


def _compute_distance_deg(earlier: _Tracklet, later: _Tracklet, interval_s: float) -> float:
    """Return the association distance of two tracklets, or infinity if they are different sources."""
    if later.start_s > earlier.end_s:
        return _compute_sequential_distance_deg(earlier, later)
    is_coincident = _find_coincident(later.trajectory, earlier.trajectory)
    if is_coincident.sum() * interval_s <= _MAX_HANDOVER_S and not is_coincident.all():
        return _compute_sequential_distance_deg(earlier, later)
    # The tracker has resolved the two while both were active, so the gate is the resolution instead.
    times_s = later.trajectory.times_s[is_coincident]
    indices = np.searchsorted(earlier.trajectory.times_s, times_s - _COINCIDENCE_TOLERANCE_S)
    offsets_deg = later.trajectory.azimuths_deg[is_coincident] - earlier.trajectory.azimuths_deg[indices]
    distance_deg = float(np.median(abs(wrap_angle_deg(offsets_deg))))
    if distance_deg <= _MAX_DRIFT_DEG:  # a new track starts on the source if the earlier one has drifted off it
        distance_deg = min(distance_deg, _compare_medians_deg(earlier.crop_after(later.start_s), later))
    resolution_deg = _RESOLUTION_STD_COUNT * math.hypot(earlier.median.std_deg, later.median.std_deg)
    return distance_deg if distance_deg <= max(resolution_deg, _MIN_RESOLUTION_DEG) else math.inf


def _compute_sequential_distance_deg(earlier: _Tracklet, later: _Tracklet) -> float:
    """Return the gated distance of two tracklets that are not simultaneous: at their medians, or across the pause."""
    before = earlier.crop_after(later.start_s)
    pause_distance_deg = _compare_bearings_deg(before.last_bearing, later.first_bearing, later.start_s - before.end_s)
    return min(pause_distance_deg, _compare_medians_deg(earlier, later))


def _compare_medians_deg(first: _Tracklet, second: _Tracklet) -> float:
    if first.is_mostly_stationary and second.is_mostly_stationary:
        return _compare_bearings_deg(first.median, second.median, 0.0)
    return math.inf


def _compare_bearings_deg(before: _Bearing, after: _Bearing, pause_s: float) -> float:
    """Return the association distance of the bearings on both sides of a pause, or infinity outside the gate."""
    parallax_deg = float(_compute_parallax_deg(np.array(after.position - before.position), before.azimuth_deg))
    offset_deg = after.azimuth_deg - before.azimuth_deg - _PRIOR_INVERSE_RANGE * parallax_deg
    std_deg = math.hypot(before.std_deg, after.std_deg, _INVERSE_RANGE_STD * parallax_deg)
    min_distance_deg = math.inf
    for bearing in (before, after):  # the source may have changed its velocity during the pause
        displacement_deg = predict_displacement_deg(
            bearing.rate_deg_per_s, bearing.std_deg, bearing.observed_s, pause_s
        )
        distance_deg = compute_path_distance_deg(offset_deg, displacement_deg)
        if distance_deg <= compute_gate_deg(std_deg, displacement_deg):
            min_distance_deg = min(min_distance_deg, distance_deg)
    return min_distance_deg


def _compute_quantile(values: Array, weights: Array, fraction: float) -> float:
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative_weights, fraction * cumulative_weights[-1])]])


def _compute_parallax_deg(translations: Array, azimuth_deg: float) -> Array:
    """Return the linearized azimuth change of a source 1 m away at `azimuth_deg`, for the array's `translations`."""
    return -np.degrees((translations * np.exp(-1j * math.radians(azimuth_deg))).imag)


def _find_coincident(trajectory: Trajectory, other: Trajectory) -> Array:
    """Return whether each observation of `trajectory` is simultaneous with one of `other`."""
    window_starts = np.searchsorted(other.times_s, trajectory.times_s - _COINCIDENCE_TOLERANCE_S)
    return window_starts < np.searchsorted(other.times_s, trajectory.times_s + _COINCIDENCE_TOLERANCE_S)


def _is_spurious(candidate: Trajectory, stronger: list[Trajectory], interval_s: float) -> bool:
    """Return whether `candidate` cannot be told from a sidelobe or a reflection of one of the `stronger` sources."""
    is_brief = len(candidate.times_s) * interval_s < _MAX_BRIEF_S
    return any(
        len(candidate.times_s) < _MAX_SPURIOUS_DURATION_RATIO * len(other.times_s)
        and (is_brief or candidate.powers.mean() < _MAX_SPURIOUS_POWER_RATIO * other.powers.mean())
        and _find_coincident(candidate, other).mean() > _MIN_SPURIOUS_COINCIDENT_FRACTION
        for other in stronger
    )
