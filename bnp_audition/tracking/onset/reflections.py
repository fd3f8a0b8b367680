"""Detection of the tracks that follow a reflection or a sidelobe of another track's source, by three cues.

`precedence` recognizes a specular reflection that the array resolves, within a few updates, and `aliasing` a grating
lobe. The third cue is common onset. Independent sources compete for the onsets of an update, so their onset counts are
uncorrelated or negatively correlated, whereas the count of a reflection rises and falls with that of its source.
Detecting that takes a second or more, but no resolution: it also works on the interference pattern that a small array
observes at a wall.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnp_audition.arrays.manifold_steering import Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.records import RecordArray, make_records
from bnp_audition.localization.cacg_likelihood import LIKELIHOOD_RATIO
from bnp_audition.localization.onset_detection import Onsets
from bnp_audition.tracking.onset import aliasing, precedence
from bnp_audition.tracking.onset.data_association import Mixture
from bnp_audition.tracking.onset.state import AZIMUTH, SLOT_COUNT, Timing, TrackSlots, is_active, is_allocated
from bnp_audition.utils.array_types import Array

# The onsets are counted with fixed weights, because the fitted ones give nearly all of them to the dominant track.
_BACKGROUND_WEIGHT = 20.0  # relative to the weight of a track
_MEMORY_UPDATE_COUNT = 300.0
# Noise onsets add to all counts alike, which correlates independent sources by up to about this much at an SNR of 0 dB.
_MAX_INDEPENDENT_CORRELATION = 0.3
_SIGNIFICANCE_STD_COUNT = 2.1  # the standard deviation of a sample correlation is 1 / √updates
_RELEASE_FACTOR = 0.5  # on the threshold, for a track that is already marked


@dataclass
class _CountMoments:
    """Exponentially weighted sums of the onset counts of a track and another track, while the first is active."""

    update_count: float
    own_sum: float
    other_sum: float
    own_square_sum: float
    other_square_sum: float
    product_sum: float
    strength_difference: float
    """The sum of the own count over the own azimuth's standard deviation, minus the same for the other track."""


class ReflectionState(NamedTuple):
    """The state of `mark_reflections`, which modifies the arrays in place."""

    serial_numbers: Array
    """`(slots,)` serial numbers of the tracks that the statistics belong to."""
    is_delayed_copy: Array
    """`(slots,)` results of the precedence cue at each track's last detection."""
    moments: RecordArray[_CountMoments]
    """`(slots × slots,)`, in row-major order of the track and the other track."""
    precedence_state: precedence.PrecedenceState
    band_counts: Array
    """`(slots, 2)` counts for `aliasing.detect_grating_lobe`."""
    first_aliased_bin: int


def make_reflection_state(manifold: Manifold) -> ReflectionState:
    """Return a state without observations, for the band of `manifold`."""
    return ReflectionState(
        serial_numbers=np.zeros(SLOT_COUNT, np.int64),
        is_delayed_copy=np.zeros(SLOT_COUNT, bool),
        moments=make_records(_CountMoments, SLOT_COUNT**2),
        precedence_state=precedence.make_precedence_state(manifold),
        band_counts=np.zeros((SLOT_COUNT, 2)),
        first_aliased_bin=aliasing.find_first_aliased_bin(manifold),
    )


@helper
def mark_reflections(
    manifold: Manifold,
    tracks: TrackSlots,
    timing: Timing,
    steering: Array,
    onsets: Onsets,
    terms: Array,
    mixture: Mixture,
    state: ReflectionState,
) -> None:
    """Add the onsets of one update to the statistics, and set `is_reflection` on the active tracks.

    Args:
        manifold: The array manifold.
        tracks: The track slots.
        timing: The update interval and the timeouts.
        steering: The output of `compute_steering` for each slot that is in the mixture.
        onsets: The onsets of the update.
        terms: `(slots, TERM_COUNT, onsets)` terms from `compute_direction_terms`.
        mixture: The mixture that was fitted to the onsets.
        state: The statistics, modified in place.
    """
    for slot in range(SLOT_COUNT):
        if state.serial_numbers[slot] != tracks[slot].serial_number:
            state.serial_numbers[slot] = tracks[slot].serial_number
            state.is_delayed_copy[slot] = False
            state.band_counts[slot, 0] = state.band_counts[slot, 1] = 0
            precedence.reset_correlations(state.precedence_state, slot)
            for other in range(SLOT_COUNT):
                _scale_moments(state.moments[slot * SLOT_COUNT + other], 0.0)
                _scale_moments(state.moments[other * SLOT_COUNT + slot], 0.0)
    responsibilities, counts = _assign_onsets(tracks, terms, mixture)
    for slot in range(SLOT_COUNT):
        track = tracks[slot]
        if not is_active(track, timing):
            continue
        if track.is_in_mixture and track.silent_s == 0:
            state.is_delayed_copy[slot] = precedence.detect_delayed_copy(
                manifold, tracks, slot, steering, onsets, mixture, state.precedence_state
            )
        is_aliased = aliasing.detect_grating_lobe(
            onsets, responsibilities[slot], state.first_aliased_bin, state.band_counts[slot], track.is_reflection
        )
        has_stronger_source, correlation_ratio = _compare_with_sources(tracks, slot, timing, counts, state.moments)
        has_common_onsets = correlation_ratio > (_RELEASE_FACTOR if track.is_reflection else 1.0)
        track.is_reflection = state.is_delayed_copy[slot] or has_common_onsets or (is_aliased and has_stronger_source)


@helper
def _assign_onsets(tracks: TrackSlots, terms: Array, mixture: Mixture) -> tuple[Array, Array]:
    """Return the tracks' `(slots, onsets)` responsibilities for equal mixture weights, and their `(slots,)` sums."""
    total_ratios = _BACKGROUND_WEIGHT * mixture.background_ratios
    responsibilities, counts = np.zeros((SLOT_COUNT, len(total_ratios))), np.zeros(SLOT_COUNT)
    for slot in range(SLOT_COUNT):
        if tracks[slot].is_in_mixture:
            for n in range(len(total_ratios)):
                total_ratios[n] += terms[slot, LIKELIHOOD_RATIO, n]
    for slot in range(SLOT_COUNT):
        if tracks[slot].is_in_mixture:
            for n in range(len(total_ratios)):
                responsibilities[slot, n] = terms[slot, LIKELIHOOD_RATIO, n] / total_ratios[n]
                counts[slot] += responsibilities[slot, n]
    return responsibilities, counts


@helper
def _compare_with_sources(
    tracks: TrackSlots, slot: int, timing: Timing, counts: Array, all_moments: RecordArray[_CountMoments]
) -> tuple[bool, float]:
    """Add `counts` to the moments of the track in `slot`, and compare it with the stronger, simultaneous sources.

    Return whether there is any, and the largest ratio of the correlation with one to its significance threshold.
    """
    track = tracks[slot]
    has_stronger_source, max_ratio = False, 0.0
    for other_slot in range(SLOT_COUNT):
        other = tracks[other_slot]
        if other_slot == slot or not is_allocated(other):
            continue
        moments = all_moments[slot * SLOT_COUNT + other_slot]
        own_count, other_count = counts[slot], counts[other_slot]
        _scale_moments(moments, 1 - 1 / _MEMORY_UPDATE_COUNT)
        moments.update_count += 1
        moments.own_sum += own_count
        moments.other_sum += other_count
        moments.own_square_sum += own_count * own_count
        moments.other_square_sum += other_count * other_count
        moments.product_sum += own_count * other_count
        moments.strength_difference += own_count / math.sqrt(track.covariance[AZIMUTH, AZIMUTH])
        moments.strength_difference -= other_count / math.sqrt(other.covariance[AZIMUTH, AZIMUTH])
        # A track that is detected while the other is inactive has a source of its own.
        is_simultaneous = other.silent_s < track.silent_s + timing.hold_s
        if is_simultaneous and moments.strength_difference < 0 and not other.is_reflection:
            has_stronger_source = True
            threshold = _MAX_INDEPENDENT_CORRELATION + _SIGNIFICANCE_STD_COUNT / math.sqrt(moments.update_count)
            max_ratio = max(max_ratio, _compute_correlation(moments) / threshold)
    return has_stronger_source, max_ratio


@helper
def _scale_moments(moments: _CountMoments, factor: float) -> None:
    moments.update_count *= factor
    moments.own_sum *= factor
    moments.other_sum *= factor
    moments.own_square_sum *= factor
    moments.other_square_sum *= factor
    moments.product_sum *= factor
    moments.strength_difference *= factor


@helper
def _compute_correlation(moments: _CountMoments) -> float:
    covariance = moments.product_sum - moments.own_sum * moments.other_sum / moments.update_count
    own_variance = moments.own_square_sum - moments.own_sum**2 / moments.update_count
    other_variance = moments.other_square_sum - moments.other_sum**2 / moments.update_count
    return covariance / math.sqrt(max(own_variance * other_variance, 0.0) + 1e-9)
