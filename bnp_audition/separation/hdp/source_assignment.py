"""Three strategies that assign the arrivals of one window to source IDs: by azimuth, by range and by track."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from bnp_audition.datatypes import Direction, Sector, TrackedSource
from bnp_audition.errors import InputError
from bnp_audition.separation.hdp.posterior import Arrival, DirectionPosterior
from bnp_audition.tracking.association import DETECTION_STD_DEG, assign_detections, compute_gate_deg
from bnp_audition.utils.angles import wrap_angle_deg
from bnp_audition.utils.array_types import Array

_MAX_TRACK_DISTANCE_DEG = 25.0  # an arrival that is farther in azimuth from every track is not assigned


@dataclass(frozen=True, eq=False)
class SourceMask:
    """A source and its time-frequency mask in one window."""

    source: TrackedSource
    mask: Array
    """`(frames, bins)` values from 0 to 1."""


class SourceAssigner(Protocol):
    """Turns the direction posterior of each successive window into masks with persistent source IDs."""

    def assign_sources(self, posterior: DirectionPosterior, frame_times_s: Array) -> list[SourceMask]:
        """Return the mask of each source in `posterior`, whose frames are centered at `(frames,)` `frame_times_s`."""


class StationarySourceAssigner:
    """Detects the sources in each window, and matches them to those of earlier windows by azimuth.

    `source_count` is the number of sources in a window. If it is None, it is estimated (Otsuka, section 3.3.3).
    """

    def __init__(self, source_count: int | None = None) -> None:
        self._source_count = source_count
        self._known_azimuths_deg: list[float] = []  # indexed by source ID minus 1

    def assign_sources(self, posterior: DirectionPosterior, frame_times_s: Array) -> list[SourceMask]:
        """Return the mask of each source in `posterior`. IDs count from 1, and `frame_times_s` is unused."""
        groups = posterior.group_arrivals(self._source_count)
        azimuths_deg = [arrivals[0].direction.azimuth_deg for arrivals in groups]
        distances_deg = abs(wrap_angle_deg(np.subtract.outer(self._known_azimuths_deg, azimuths_deg)))
        gates_deg = np.full(len(distances_deg), compute_gate_deg(DETECTION_STD_DEG, 0.0))
        source_ids = {group_index: index + 1 for index, group_index in assign_detections(distances_deg, gates_deg)}
        for group_index, azimuth_deg in enumerate(azimuths_deg):
            if group_index not in source_ids:
                self._known_azimuths_deg.append(azimuth_deg)
                source_ids[group_index] = len(self._known_azimuths_deg)
        return [_make_source_mask(source_ids[index], arrivals, posterior) for index, arrivals in enumerate(groups)]


class RangeSourceAssigner:
    """Assigns all arrivals in each of the disjoint azimuth `ranges` to one moving source (Otsuka, equation 6.2).

    Raises:
        InputError: Two of the `ranges` overlap.
    """

    def __init__(self, ranges: Sequence[Sector]) -> None:
        _check_ranges_disjoint(ranges)
        self._ranges = ranges

    def assign_sources(self, posterior: DirectionPosterior, frame_times_s: Array) -> list[SourceMask]:
        """Return a mask for each range with an arrival in `posterior`.

        The source ID is the index of the range plus 1. `frame_times_s` is unused.
        """
        source_masks = []
        for source_id, sector in enumerate(self._ranges, 1):
            arrivals = [arrival for arrival in posterior.arrivals if sector.contains(arrival.direction.azimuth_deg)]
            if arrivals:
                source_masks.append(_make_source_mask(source_id, arrivals, posterior))
        return source_masks


class _TrackPoint(NamedTuple):
    time_s: float
    source: TrackedSource


class TrackedSourceAssigner:
    """Assigns the arrivals to the sources that a tracker reports, with the tracker's IDs.

    In each frame, an arrival is assigned to the nearest track. If disjoint azimuth `ranges` are given, all arrivals in
    a range are assigned instead to the first track that was active in it.

    Raises:
        InputError: Two of the `ranges` overlap.
    """

    def __init__(self, ranges: Sequence[Sector] = ()) -> None:
        self._ranges = ranges
        self._range_assigner = RangeSourceAssigner(ranges)
        self._track_id_by_range: dict[int, int] = {}
        self._track_points: deque[_TrackPoint] = deque()

    def add_tracker_update(self, time_s: float, sources: Iterable[TrackedSource]) -> None:
        """Store the active `sources` of the tracker update at `time_s`. Updates must be in chronological order."""
        self._track_points.extend(_TrackPoint(time_s, source) for source in sources if source.active)

    def discard_updates_before(self, time_s: float) -> None:
        """Discard the tracker updates before `time_s`."""
        while self._track_points and self._track_points[0].time_s < time_s:
            self._track_points.popleft()

    def assign_sources(self, posterior: DirectionPosterior, frame_times_s: Array) -> list[SourceMask]:
        """Return the mask of each track in `posterior`, whose frames are centered at `(frames,)` `frame_times_s`."""
        tracks: dict[int, list[_TrackPoint]] = {}
        for point in self._track_points:
            tracks.setdefault(point.source.id, []).append(point)
        if self._ranges:
            return self._assign_by_range(posterior, frame_times_s, tracks)
        return _assign_to_nearest_track(posterior, frame_times_s, list(tracks.values()))

    def _assign_by_range(
        self, posterior: DirectionPosterior, frame_times_s: Array, tracks: dict[int, list[_TrackPoint]]
    ) -> list[SourceMask]:
        source_masks = []
        for range_mask in self._range_assigner.assign_sources(posterior, frame_times_s):
            range_index = range_mask.source.id - 1
            sector = self._ranges[range_index]
            point_counts = {
                track_id: sum(bool(sector.contains(point.source.azimuth_deg)) for point in points)
                for track_id, points in tracks.items()
                if track_id not in self._track_id_by_range.values()
            }
            if range_index not in self._track_id_by_range and any(point_counts.values()):
                self._track_id_by_range[range_index] = max(point_counts, key=point_counts.__getitem__)
            if range_index in self._track_id_by_range:
                source = replace(range_mask.source, id=self._track_id_by_range[range_index])
                source_masks.append(SourceMask(source, range_mask.mask))
        return source_masks


def _assign_to_nearest_track(
    posterior: DirectionPosterior, frame_times_s: Array, tracks: Sequence[Sequence[_TrackPoint]]
) -> list[SourceMask]:
    """Add each arrival's mask, frame by frame, to that of the nearest track, and return the nonzero masks."""
    if not tracks:
        return []
    track_azimuths_deg = np.array([_interpolate_azimuths_deg(points, frame_times_s) for points in tracks])
    masks = np.zeros((len(tracks), *posterior.direction_indices.shape[1:]), np.float32)
    for arrival in posterior.arrivals:
        distances_deg = abs(wrap_angle_deg(track_azimuths_deg - arrival.direction.azimuth_deg))
        frames = np.flatnonzero(distances_deg.min(axis=0) <= _MAX_TRACK_DISTANCE_DEG)
        masks[distances_deg.argmin(axis=0)[frames], frames] += posterior.compute_mask([arrival.grid_index])[frames]
    return [SourceMask(points[-1].source, mask) for points, mask in zip(tracks, masks, strict=True) if mask.any()]


def _interpolate_azimuths_deg(points: Sequence[_TrackPoint], times_s: Array) -> Array:
    """Return the unwrapped azimuth of one track at each of `times_s`."""
    azimuths_deg = np.unwrap([point.source.azimuth_deg for point in points], period=360)
    return np.interp(times_s, [point.time_s for point in points], azimuths_deg)


def _make_source_mask(source_id: int, arrivals: Sequence[Arrival], posterior: DirectionPosterior) -> SourceMask:
    """Merge `arrivals` into one source at their weighted mean direction."""
    mean = Direction.from_vector(np.sum([arrival.weight * arrival.direction.vector for arrival in arrivals], axis=0))
    source = TrackedSource(source_id, mean.azimuth_deg, mean.elevation_deg, probability=1.0)
    return SourceMask(source, posterior.compute_mask([arrival.grid_index for arrival in arrivals]))


def _check_ranges_disjoint(ranges: Sequence[Sector]) -> None:
    for first, second in itertools.combinations(ranges, 2):
        if first.overlaps(second):
            raise InputError(
                f"The ranges {first.start_deg:g}° to {first.end_deg:g}° and {second.start_deg:g}° to "
                f"{second.end_deg:g}° overlap; expected disjoint ranges, each running counterclockwise, "
                "so give the right-hand end first."
            )
