"""The track lifecycle: initiation, confirmation, reacquisition and deletion.

Evidence and scores are log-likelihood ratios, so the thresholds depend on neither the room nor the gain.
"""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.arrays.manifold import to_versine, wrap_angle
from bnp_audition.arrays.manifold_steering import Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.tracking import association
from bnp_audition.tracking.onset import kalman
from bnp_audition.tracking.onset.data_association import EVIDENCE_SCALE, HYPOTHESIS_WEIGHT
from bnp_audition.tracking.onset.state import (
    AZIMUTH,
    AZIMUTH_RATE,
    ESTABLISHED_TRACK_S,
    INVERSE_RANGE,
    MIN_SOURCE_SEPARATION,
    SharedState,
    Timing,
    Track,
    TrackSlots,
    compute_distance,
    compute_track_distance,
    is_active,
    is_allocated,
    is_near_vertical,
)
from bnp_audition.utils.array_types import Array

_SCORE_DECAY = 0.8  # per update, of the detection and initiation scores
_UPDATE_PENALTY = 0.3  # subtracted from a track's evidence at each update
_DETECTION_THRESHOLD = 2.5
_MAX_DETECTION_SCORE = 8.0
_CONFIRMATION_THRESHOLD = 7.0
_MAX_CONFIRMATION_INCREMENT = 6.0  # per update
_REFLECTION_PENALTY = 0.1  # times the other tracks' simultaneous evidence, as a new track may be their reflection
_UNCONFIRMED_TIMEOUT_S = 0.3  # of silence

_INITIATION_THRESHOLD = 10.0
_INITIATION_EXCESS_SCALE = 0.25  # of the initiation score above the threshold, which counts toward confirmation
_MAX_ONSET_RATIO = 1e5  # keeps the product over the onsets of an update from overflowing
_INITIAL_MIXTURE_WEIGHT = 0.3
_INITIAL_INVERSE_RANGE = 0.5  # per meter
_MIN_REFLECTION_VERSINE_OFFSET = 0.15  # a track this much steeper than an unexplained peak is on its reflection

_MAX_AZIMUTH_STD = math.radians(10.0)  # a less certain inactive track leaves the mixture until it is reacquired
_YIELD_DELAY_S = 0.9  # after this long, an inactive track yields its direction to an active one
_GRID_AZIMUTH_STD = math.radians(3.0)  # of the grid point at which a track starts

_MAX_DUPLICATE_DISTANCE = math.radians(6.0)
_MAX_DUPLICATE_RATE_DIFFERENCE = 1.5 * kalman.MIN_CROSSING_RATE
_DUPLICATE_TIMEOUT_S = 1.0
_DUPLICATE_RECOVERY_RATE = 0.25  # seconds of `duplicate_s` that are removed per second


@helper
def select_mixture_tracks(geometry_type: int, tracks: TrackSlots, timing: Timing) -> None:
    """Set `is_in_mixture` on every track.

    An inactive track stays in the mixture while its azimuth is certain, and until another source is active there.

    Args:
        geometry_type: The geometry type of the array.
        tracks: The track slots.
        timing: The update interval and the timeouts.
    """
    for track in tracks:
        is_certain = is_allocated(track) and track.covariance[AZIMUTH, AZIMUTH] < _MAX_AZIMUTH_STD**2
        track.is_in_mixture = is_active(track, timing) or is_certain
        if track.is_in_mixture and track.silent_s > timing.hold_s + _YIELD_DELAY_S:
            for other in tracks:
                if (
                    is_active(other, timing)
                    and compute_track_distance(geometry_type, track, other) < MIN_SOURCE_SEPARATION
                ):
                    track.is_in_mixture = False


@helper
def update_track_scores(track: Track, timing: Timing, evidence: float, total_evidence: float) -> None:
    """Update the detection score, the activity timers and the confirmation of a track.

    Args:
        track: The track to modify.
        timing: The update interval and the timeouts.
        evidence: The evidence for this track in the current update.
        total_evidence: The evidence for all tracks together.
    """
    detection_score = _SCORE_DECAY * track.detection_score + evidence - _UPDATE_PENALTY
    track.detection_score = min(max(detection_score, 0.0), _MAX_DETECTION_SCORE)
    if evidence > 0 and track.detection_score > _DETECTION_THRESHOLD:
        track.silent_s = track.coasted_azimuth = 0
        track.detected_azimuth_rate = track.mean_azimuth_rate
        track.detected_azimuth_variance = track.covariance[AZIMUTH, AZIMUTH]
    else:
        track.silent_s += timing.update_interval_s
        track.coasted_azimuth += timing.update_interval_s * track.state[AZIMUTH_RATE]
    if is_active(track, timing):
        track.active_s += timing.update_interval_s
    if evidence > 0 and not track.is_confirmed:
        penalty = _UPDATE_PENALTY + _REFLECTION_PENALTY * max(total_evidence - evidence, 0.0)
        track.confirmation_score += min(evidence - penalty, _MAX_CONFIRMATION_INCREMENT)
        track.is_confirmed = track.confirmation_score > _CONFIRMATION_THRESHOLD


@helper
def update_initiation_scores(grid_ratios: Array, total_ratios: Array, scores: Array) -> None:
    """Accumulate, at each grid point, the evidence for one more source than the mixture has.

    Args:
        grid_ratios: `(onsets, grid points)` likelihood ratios.
        total_ratios: `(onsets,)` likelihood ratios of the mixture.
        scores: `(grid points,)` initiation scores, modified in place.
    """
    products = np.ones(len(scores))  # one logarithm of a product is faster than a sum of logarithms
    for n in range(len(total_ratios)):
        scale = HYPOTHESIS_WEIGHT / total_ratios[n]
        for d in range(len(scores)):
            products[d] *= min(1 - HYPOTHESIS_WEIGHT + scale * grid_ratios[n, d], _MAX_ONSET_RATIO)
    for d in range(len(scores)):
        if scores[d] > 0 or products[d] > 1:  # otherwise the score stays zero
            scores[d] = max(_SCORE_DECAY * scores[d] + EVIDENCE_SCALE * math.log(products[d]), 0.0)
        else:
            scores[d] = 0


@helper
def initiate_track(
    manifold: Manifold, tracks: TrackSlots, shared: SharedState, timing: Timing, scores: Array, total_evidence: float
) -> None:
    """Start or reacquire a track at the grid point with the highest initiation score, if that exceeds the threshold.

    Args:
        manifold: The array manifold.
        tracks: The track slots.
        shared: The record that holds the last serial number.
        timing: The update interval and the timeouts.
        scores: `(grid points,)` initiation scores. They are cleared near active tracks, and everywhere after a start.
        total_evidence: The evidence for all tracks together in the current update.
    """
    _suppress_scores_near_tracks(manifold, tracks, timing, scores)
    peak = _find_peak(scores)
    if scores[peak] > _INITIATION_THRESHOLD:
        azimuth, coordinate = manifold.grid_azimuths[peak], manifold.grid_elevation_coordinates[peak]
        slot = _find_reacquirable_slot(manifold.geometry_type, tracks, timing, azimuth, coordinate)
        if slot < 0:
            slot = _allocate_track(tracks, shared)
        track = tracks[slot]
        kalman.reset_direction(track, azimuth, coordinate)
        excess_score = scores[peak] - _INITIATION_THRESHOLD - _REFLECTION_PENALTY * total_evidence
        track.confirmation_score += _INITIATION_EXCESS_SCALE * max(excess_score, 0.0)
        track.detection_score = _MAX_DETECTION_SCORE
        track.silent_s = track.coasted_azimuth = 0
        track.mixture_weight = _INITIAL_MIXTURE_WEIGHT
        scores[:] = 0


@helper
def _suppress_scores_near_tracks(manifold: Manifold, tracks: TrackSlots, timing: Timing, scores: Array) -> None:
    """Clear `scores` near the active tracks. A track that follows a reflection of the peak moves to its elevation."""
    geometry_type = manifold.geometry_type
    azimuths, coordinates = manifold.grid_azimuths, manifold.grid_elevation_coordinates
    peak = _find_peak(scores)
    is_significant = scores[peak] > _INITIATION_THRESHOLD
    for track in tracks:
        if not is_active(track, timing):
            continue
        if is_significant and _is_reflection_of(geometry_type, track, azimuths[peak], coordinates[peak]):
            kalman.reset_elevation(track, coordinates[peak])
            scores[:] = 0
        for d in range(len(scores)):
            if (
                scores[d] > 0
                and compute_distance(geometry_type, track, azimuths[d], coordinates[d]) < MIN_SOURCE_SEPARATION
            ):
                scores[d] = 0


@helper
def _is_reflection_of(geometry_type: int, track: Track, azimuth: float, elevation_coordinate: float) -> bool:
    """Return whether `track` has about the azimuth of the given direction, and a steeper elevation."""
    track_versine = to_versine(geometry_type, track.elevation_coordinate)
    return (
        to_versine(geometry_type, elevation_coordinate) < track_versine - _MIN_REFLECTION_VERSINE_OFFSET
        and compute_distance(geometry_type, track, azimuth, elevation_coordinate) < MIN_SOURCE_SEPARATION
        and not is_near_vertical(geometry_type, track.elevation_coordinate)
    )


@helper
def has_flatter_neighbor(geometry_type: int, track: Track, tracks: TrackSlots, timing: Timing) -> bool:
    """Return whether one of the active `tracks` has about the azimuth of `track`, and is not near vertical."""
    for other in tracks:
        if (
            is_active(other, timing)
            and not is_near_vertical(geometry_type, other.elevation_coordinate)
            and abs(wrap_angle(other.state[AZIMUTH] - track.state[AZIMUTH])) < MIN_SOURCE_SEPARATION
        ):
            return True
    return False


@helper
def _find_peak(scores: Array) -> int:
    """Return the index of the first maximum of `scores`."""
    peak, max_score = 0, scores[0]
    for d in range(len(scores)):
        if scores[d] > max_score:
            peak, max_score = d, scores[d]
    return peak


@helper
def _find_reacquirable_slot(
    geometry_type: int, tracks: TrackSlots, timing: Timing, azimuth: float, elevation_coordinate: float
) -> int:
    """Return the slot of the nearest inactive track whose gate contains the direction, or −1 if there is none."""
    nearest_slot = -1
    min_distance = math.inf
    for k in range(len(tracks)):
        track = tracks[k]
        if not is_allocated(track) or is_active(track, timing):
            continue
        if math.isinf(compute_distance(geometry_type, track, azimuth, elevation_coordinate)):
            continue
        # The prediction has compensated the azimuth for the ego-motion, with an error from the uncertain range.
        offset_deg = math.degrees(azimuth - track.state[AZIMUTH] + track.coasted_azimuth)
        covariance = track.covariance
        parallax_variance = covariance[AZIMUTH, INVERSE_RANGE] ** 2 / covariance[INVERSE_RANGE, INVERSE_RANGE]
        offset_variance = track.detected_azimuth_variance + parallax_variance + _GRID_AZIMUTH_STD**2
        displacement_deg = association.predict_displacement_deg(
            math.degrees(track.detected_azimuth_rate),
            math.degrees(math.sqrt(track.detected_azimuth_variance)),
            track.active_s,
            track.silent_s,
        )
        distance = association.compute_path_distance_deg(offset_deg, displacement_deg)
        gate = association.compute_gate_deg(math.degrees(math.sqrt(offset_variance)), displacement_deg)
        if distance < min(min_distance, gate):
            nearest_slot, min_distance = k, distance
    return nearest_slot


@helper
def _allocate_track(tracks: TrackSlots, shared: SharedState) -> int:
    """Create a track in a free slot, or else in that of the track that has been silent longest; return the slot."""
    slot = 0
    for k in range(len(tracks)):
        if not is_allocated(tracks[k]) or (is_allocated(tracks[slot]) and tracks[k].silent_s > tracks[slot].silent_s):
            slot = k
    shared.last_serial_number += 1
    track = tracks[slot]
    track.serial_number = shared.last_serial_number
    track.is_confirmed = track.is_reflection = False
    track.detected_azimuth_rate = track.detected_azimuth_variance = 0
    track.state[AZIMUTH_RATE] = 0
    track.state[INVERSE_RANGE] = _INITIAL_INVERSE_RANGE
    track.mean_azimuth_rate = track.confirmation_score = track.active_s = track.duplicate_s = track.power = 0
    return slot


@helper
def delete_tracks(geometry_type: int, tracks: TrackSlots, timing: Timing) -> None:
    """Delete the tracks that have been silent for too long, and the younger of two that follow the same source.

    Args:
        geometry_type: The geometry type of the array.
        tracks: The track slots.
        timing: The update interval and the timeouts.
    """
    for track in tracks:
        if not is_allocated(track):
            continue
        if _is_duplicate(geometry_type, track, tracks, timing):
            track.duplicate_s += timing.update_interval_s
        else:
            track.duplicate_s = max(track.duplicate_s - _DUPLICATE_RECOVERY_RATE * timing.update_interval_s, 0.0)
        timeout_s = timing.hold_s + timing.keep_s if track.is_confirmed else _UNCONFIRMED_TIMEOUT_S
        if track.duplicate_s > _DUPLICATE_TIMEOUT_S or track.silent_s > timeout_s:
            track.serial_number = 0


@helper
def _is_duplicate(geometry_type: int, track: Track, tracks: TrackSlots, timing: Timing) -> bool:
    """Return whether `track` is active and coincides with an older active track that it is not merely passing."""
    if not is_active(track, timing):
        return False
    for other in tracks:
        if is_active(other, timing) and other.active_s > track.active_s:
            rate_difference = abs(track.state[AZIMUTH_RATE] - other.state[AZIMUTH_RATE])
            is_passing = track.active_s >= ESTABLISHED_TRACK_S and rate_difference >= _MAX_DUPLICATE_RATE_DIFFERENCE
            if not is_passing and compute_track_distance(geometry_type, track, other) < _MAX_DUPLICATE_DISTANCE:
                return True
    return False
