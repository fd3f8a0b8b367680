"""The update cycle of the onset tracker: prediction, data association, correction and track management."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bnp_audition.arrays.manifold_steering import STEERING_COMPONENT_COUNT, Manifold, compute_steering
from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.dsp.records import RecordArray, make_records
from bnp_audition.localization.cacg_likelihood import (
    LIKELIHOOD_RATIO,
    TERM_COUNT,
    compute_direct_path_fraction,
    compute_direction_terms,
    compute_grid_ratios,
)
from bnp_audition.localization.onset_detection import MAX_ONSETS_PER_FRAME, Onsets, select_frames
from bnp_audition.tracking.onset import (
    data_association,
    kalman,
    model_selection,
    reflections,
    source_power,
    track_management,
)
from bnp_audition.tracking.onset.estimates import TrackEstimate, write_estimate
from bnp_audition.tracking.onset.state import (
    AZIMUTH,
    SLOT_COUNT,
    SharedState,
    Timing,
    Track,
    TrackSlots,
    is_allocated,
    is_near_vertical,
)
from bnp_audition.utils.array_types import Array
from bnp_audition.voice_activity.speech_classifier import TrackActivity

FRAMES_PER_UPDATE = 2
_INITIAL_CLUTTER_FRACTION = 0.3
_MIN_EVIDENCE_FOR_CORRECTION = 1.0
_WEIGHT_SMOOTHING = 0.3  # the largest weight of one update in the moving average of a track's mixture weight
_HALF_SMOOTHING_ONSET_COUNT = 20  # an update with this many onsets has half of that weight


class FilterState(NamedTuple):
    """The arrays that `update_tracks` modifies in place."""

    tracks: TrackSlots
    shared: RecordArray[SharedState]
    """A single record."""
    initiation_scores: Array
    """`(grid points,)` accumulated evidence for a new source."""
    model_leads: Array
    """`(models,)` accumulated evidence for each propagation model over the current one."""
    steering: Array
    """`(slots, STEERING_COMPONENT_COUNT, 2, microphones, bins)` work space."""
    grid_ratios: Array
    """`(maximum onsets per update, grid points)` work space."""
    reflection_state: reflections.ReflectionState


class FilterOutput(NamedTuple):
    """The results of the updates of one block, in the order of time."""

    estimates: RecordArray[TrackEstimate]
    """One for each update and each confirmed track."""
    activities: RecordArray[TrackActivity]
    """One for each update and each existing track."""
    power_spectra: Array
    """`(len(activities), bins)` power spectra of the sources."""


def make_filter_state(manifold: Manifold) -> FilterState:
    """Return a state without tracks, for the microphones, the band and the grid of `manifold`."""
    model_count, bin_count, microphone_count, _, point_count = manifold.grid_steering.shape
    shared = make_records(SharedState, 1)
    shared[0].clutter_fraction = _INITIAL_CLUTTER_FRACTION
    return FilterState(
        tracks=make_records(Track, SLOT_COUNT),
        shared=shared,
        initiation_scores=np.zeros(point_count),
        model_leads=np.zeros(model_count),
        steering=np.zeros((SLOT_COUNT, STEERING_COMPONENT_COUNT, 2, microphone_count, bin_count), np.float32),
        grid_ratios=np.zeros((FRAMES_PER_UPDATE * MAX_ONSETS_PER_FRAME, point_count), np.float32),
        reflection_state=reflections.make_reflection_state(manifold),
    )


def update_tracks(
    manifold: Manifold,
    state: FilterState,
    timing: Timing,
    onsets: Onsets,
    spectra: Array,
    whitened_spectra: Array,
    motions: Array,
) -> FilterOutput:
    """Run one update for every `FRAMES_PER_UPDATE` frames of a block.

    Args:
        manifold: The array manifold.
        state: The state after the previous block, modified in place.
        timing: The update interval and the timeouts.
        onsets: The onsets of the frames.
        spectra: `(microphones, frames, STFT bins)` complex spectra.
        whitened_spectra: `(frames, 2, microphones, bins)` split-complex spectra in the manifold's band.
        motions: `(updates, INCREMENT_SIZE)` motion increments of the array.

    Returns:
        The estimates to report, and the input of the speech classifier.
    """
    max_row_count = len(motions) * SLOT_COUNT
    estimates = make_records(TrackEstimate, max_row_count)
    activities = make_records(TrackActivity, max_row_count)
    power_spectra = np.empty((max_row_count, len(manifold.angular_frequencies)), np.float32)
    estimate_count, row_count = _run_updates(
        manifold, state, timing, onsets, spectra, whitened_spectra, motions, estimates, activities, power_spectra
    )
    return FilterOutput(estimates[:estimate_count], activities[:row_count], power_spectra[:row_count])


@kernel
def _run_updates(
    manifold: Manifold,
    state: FilterState,
    timing: Timing,
    onsets: Onsets,
    spectra: Array,
    whitened_spectra: Array,
    motions: Array,
    estimates: RecordArray[TrackEstimate],
    activities: RecordArray[TrackActivity],
    power_spectra: Array,
) -> tuple[int, int]:
    """Fill the last three arguments from their start, and return the numbers of estimates and of activities."""
    tracks, geometry_type = state.tracks, manifold.geometry_type
    estimate_count = row_count = 0
    for update_index in range(len(motions)):
        motion = motions[update_index]
        end_frame = FRAMES_PER_UPDATE * (update_index + 1)

        kalman.mark_crossings(geometry_type, tracks)
        for track in tracks:
            if is_allocated(track):
                kalman.predict_state(track, timing, motion)
        track_management.select_mixture_tracks(geometry_type, tracks, timing)
        update_onsets = select_frames(onsets, end_frame - FRAMES_PER_UPDATE, end_frame)
        total_evidence = _associate_and_correct(manifold, state, timing, update_onsets)

        first_row = row_count
        row_count += _write_activities(tracks, activities[first_row:])
        if row_count > first_row:
            source_power.estimate_source_spectra(
                manifold,
                tracks,
                timing,
                state.steering,
                whitened_spectra[end_frame - 1],
                source_power.compute_microphone_power(manifold, spectra, end_frame - 1),
                activities[first_row:row_count],
                power_spectra[first_row:row_count],
            )

        track_management.initiate_track(
            manifold, tracks, state.shared[0], timing, state.initiation_scores, total_evidence
        )
        track_management.delete_tracks(geometry_type, tracks, timing)
        for track in tracks:
            if is_allocated(track):
                kalman.constrain_state(manifold, track)

        for row in range(first_row, row_count):  # a track that has just started has no row, and is not yet confirmed
            slot = activities[row].slot
            if is_allocated(tracks[slot]) and tracks[slot].is_confirmed:
                estimate = estimates[estimate_count]
                estimate.update_index = update_index
                estimate.activity_row = row
                estimate.slot = slot
                write_estimate(geometry_type, tracks[slot], timing, motion, estimate)
                estimate.is_near_vertical = is_near_vertical(geometry_type, tracks[slot].elevation_coordinate)
                estimate.has_flatter_neighbor = estimate.is_near_vertical and track_management.has_flatter_neighbor(
                    geometry_type, tracks[slot], tracks, timing
                )
                estimate_count += 1
    return estimate_count, row_count


@helper
def _associate_and_correct(manifold: Manifold, state: FilterState, timing: Timing, onsets: Onsets) -> float:
    """Update the tracks and the initiation scores with one update's `onsets`; return the evidence for all tracks."""
    tracks, shared = state.tracks, state.shared[0]
    onset_count = len(onsets.bins)
    concentration = math.exp(shared.log_concentration)
    direct_fractions = np.empty(onset_count)
    for n in range(onset_count):
        rank = manifold.effective_ranks[onsets.bins[n]]
        direct_fractions[n] = compute_direct_path_fraction(onsets.power_ratios[n], rank, concentration)
    grid_ratios = state.grid_ratios[:onset_count]
    if model_selection.select_model(manifold, onsets, direct_fractions, shared, state.model_leads, grid_ratios):
        _adapt_to_new_model(state)
    compute_grid_ratios(manifold, onsets, direct_fractions, grid_ratios, shared.model_index)
    clutter_ratios, background_ratios = data_association.compute_background_ratios(grid_ratios, shared.clutter_fraction)

    terms = np.empty((SLOT_COUNT, TERM_COUNT, onset_count))
    track_ratios = np.empty((SLOT_COUNT, onset_count))
    for k in range(SLOT_COUNT):
        track = tracks[k]
        if track.is_in_mixture:
            azimuth_variance = track.covariance[AZIMUTH, AZIMUTH]
            compute_steering(
                manifold, track.state[AZIMUTH], track.elevation_coordinate, state.steering[k], shared.model_index
            )
            compute_direction_terms(manifold, onsets, direct_fractions, state.steering[k], azimuth_variance, terms[k])
            data_association.add_reflections(manifold, track, grid_ratios, terms[k, LIKELIHOOD_RATIO], track_ratios[k])
    mixture = data_association.fit_mixture(tracks, track_ratios, background_ratios)

    # The evidence for a track depends on the other tracks, so compute all of it before any track changes.
    total_evidence = data_association.compute_total_evidence(mixture)
    evidence = np.zeros(SLOT_COUNT)
    for k in range(SLOT_COUNT):
        if tracks[k].is_in_mixture:
            evidence[k] = data_association.compute_track_evidence(manifold.geometry_type, tracks, k, timing, mixture)
    smoothing = _WEIGHT_SMOOTHING * onset_count / (onset_count + _HALF_SMOOTHING_ONSET_COUNT)
    for k in range(SLOT_COUNT):
        track = tracks[k]
        if is_allocated(track):
            track_management.update_track_scores(track, timing, evidence[k], total_evidence)
        if track.is_in_mixture:
            track.mixture_weight += smoothing * (mixture.track_weights[k] - track.mixture_weight)
        if evidence[k] > _MIN_EVIDENCE_FOR_CORRECTION:
            data_association.correct_track(track, k, terms[k], mixture)
    reflections.mark_reflections(
        manifold, tracks, timing, state.steering, onsets, terms, mixture, state.reflection_state
    )
    data_association.update_model_parameters(shared, terms, clutter_ratios, mixture)
    track_management.update_initiation_scores(grid_ratios, mixture.total_ratios, state.initiation_scores)
    return total_evidence


@helper
def _adapt_to_new_model(state: FilterState) -> None:
    """Make every track uncertain, since the previous propagation model may have biased its direction."""
    for track in state.tracks:
        if is_allocated(track):
            kalman.reset_direction(track, track.state[AZIMUTH], track.elevation_coordinate)


@helper
def _write_activities(tracks: TrackSlots, activities: RecordArray[TrackActivity]) -> int:
    """Write one of `activities` for each existing track, and return their count."""
    count = 0
    for slot in range(len(tracks)):
        track = tracks[slot]
        if is_allocated(track):
            activity = activities[count]
            activity.slot = slot
            activity.serial_number = track.serial_number
            activity.silent_s = track.silent_s
            activity.active_s = track.active_s
            count += 1
    return count
