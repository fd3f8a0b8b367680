"""The precedence cue for reflections: the signal of a track is a delayed copy of that of another track.

A reflection is a delayed copy of its source. At the onsets of a track, its signal and that of each other track are
separated by least squares, and their cross-correlation with the phase transform (GCC-PHAT) is accumulated. Independent
sources have no peak. A reflection has one at the delay of its longer path.

Steering errors leak one signal into the other, which also gives a peak, but only at a delay that the array's own extent
can cause. A wall is outside the array, so its delay is longer than that.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bnp_audition.arrays.manifold import to_versine
from bnp_audition.arrays.manifold_steering import STEERING_VECTOR, Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.whitening import IMAG, REAL, split_complex
from bnp_audition.localization.onset_detection import Onsets
from bnp_audition.tracking.onset.data_association import Mixture
from bnp_audition.tracking.onset.state import AZIMUTH, SLOT_COUNT, Track, TrackSlots, is_allocated
from bnp_audition.utils.array_types import Array

# The longest delay is that of a wall about 1 m from the array. The negative delays measure the correlation by chance.
_DELAY_STEP_S = 62.5e-6
_MIN_DELAY_S = -2e-3
_DELAY_COUNT = 128

_MIN_RESPONSIBILITY = 0.3  # of a track for an onset that is used
_MEMORY_ONSET_COUNT = 150.0  # the correlation forgets exponentially over this many of the track's onsets
_PRIOR_ONSET_COUNT = 10.0  # uncorrelated onsets that are assumed, so that the first few cannot decide
# The peak at the delays of a wall must exceed that at all others by this much; a perfect copy has a peak of 1.
_DETECTION_THRESHOLD = 0.2
_RELEASE_THRESHOLD = 0.1


class PrecedenceState(NamedTuple):
    """The arrays that `detect_delayed_copy` uses. It modifies all but the first."""

    phasors: Array
    """`(bins, 2, delays)` split-complex exp(iωτ)."""
    correlations: Array
    """`(slots, slots, delays)` sums over the onsets of the first track, for its delay behind the second."""
    onset_counts: Array
    """`(slots,)` sums of the weights of those onsets."""


def make_precedence_state(manifold: Manifold) -> PrecedenceState:
    """Return a state without observations, for the band of `manifold`."""
    delays_s = _MIN_DELAY_S + _DELAY_STEP_S * np.arange(_DELAY_COUNT)
    return PrecedenceState(
        phasors=split_complex(np.exp(1j * np.outer(manifold.angular_frequencies, delays_s)), 1),
        correlations=np.zeros((SLOT_COUNT, SLOT_COUNT, _DELAY_COUNT), np.float32),
        onset_counts=np.zeros(SLOT_COUNT),
    )


@helper
def reset_correlations(state: PrecedenceState, slot: int) -> None:
    """Clear the sums in `state` that involve the track in `slot`."""
    state.onset_counts[slot] = 0
    for other in range(SLOT_COUNT):
        for d in range(_DELAY_COUNT):
            state.correlations[slot, other, d] = state.correlations[other, slot, d] = 0


@helper
def detect_delayed_copy(
    manifold: Manifold,
    tracks: TrackSlots,
    slot: int,
    steering: Array,
    onsets: Onsets,
    mixture: Mixture,
    state: PrecedenceState,
) -> bool:
    """Add the onsets of one update to a track's correlations, and return whether it is a delayed copy of another.

    Args:
        manifold: The array manifold.
        tracks: The track slots.
        slot: The index of the track, which must be in the mixture.
        steering: The output of `compute_steering` for each slot that is in the mixture.
        onsets: The onsets of the update.
        mixture: The mixture that was fitted to them.
        state: The correlations, modified in place.
    """
    track = tracks[slot]
    onset_count = _accumulate_correlations(tracks, slot, steering, onsets, mixture, state)
    decay = np.float32(math.exp(-onset_count / _MEMORY_ONSET_COUNT))
    state.onset_counts[slot] = decay * (state.onset_counts[slot] + onset_count)
    max_prominence = 0.0
    for other in range(len(tracks)):
        if other != slot and is_allocated(tracks[other]):
            correlation = state.correlations[slot, other]
            for d in range(_DELAY_COUNT):
                correlation[d] *= decay
            if tracks[other].is_in_mixture:
                min_delay_s = _compute_max_leakage_delay_s(manifold, track, tracks[other])
                max_prominence = max(max_prominence, _compute_prominence(correlation, min_delay_s))
    threshold = _RELEASE_THRESHOLD if track.is_reflection else _DETECTION_THRESHOLD
    return bool(max_prominence > threshold * (state.onset_counts[slot] + _PRIOR_ONSET_COUNT))


@helper
def _accumulate_correlations(
    tracks: TrackSlots, slot: int, steering: Array, onsets: Onsets, mixture: Mixture, state: PrecedenceState
) -> float:
    """Add the onsets of the track in `slot` to its correlations with the other tracks, and return their weight."""
    phasors, correlations = state.phasors, state.correlations
    onset_count = 0.0
    for n in range(len(onsets.bins)):
        responsibility = mixture.track_weights[slot] * mixture.track_ratios[slot, n] / mixture.total_ratios[n]
        if responsibility < _MIN_RESPONSIBILITY:
            continue
        onset_count += responsibility
        f = onsets.bins[n]
        for other in range(len(tracks)):
            if other == slot or not tracks[other].is_in_mixture:
                continue
            # With the steering vectors a of this track and b of the other: aᴴa, bᴴb, bᴴa, aᴴz and bᴴz.
            own_power = other_power = 1e-30
            overlap = own_output = other_output = 0j
            for m in range(onsets.vectors.shape[1]):
                a = complex(steering[slot, STEERING_VECTOR, REAL, m, f], steering[slot, STEERING_VECTOR, IMAG, m, f])
                b = complex(steering[other, STEERING_VECTOR, REAL, m, f], steering[other, STEERING_VECTOR, IMAG, m, f])
                own_power += (a.conjugate() * a).real
                other_power += (b.conjugate() * b).real
                overlap += b.conjugate() * a
                own_output += a.conjugate() * onsets.vectors[n, m]
                other_output += b.conjugate() * onsets.vectors[n, m]
            own_signal = other_power * own_output - overlap.conjugate() * other_output
            other_signal = own_power * other_output - overlap * own_output
            cross_spectrum = own_signal * other_signal.conjugate()
            # Where the two steering vectors are nearly parallel, the separated signals are mostly noise.
            separability = 1 - (overlap.conjugate() * overlap).real / (own_power * other_power)
            magnitude = math.sqrt((cross_spectrum.conjugate() * cross_spectrum).real)
            scale = responsibility * separability / (magnitude + 1e-100)
            real, imag = np.float32(scale * cross_spectrum.real), np.float32(scale * cross_spectrum.imag)
            for d in range(_DELAY_COUNT):
                correlations[slot, other, d] += real * phasors[f, REAL, d] - imag * phasors[f, IMAG, d]
    return onset_count


@helper
def _compute_max_leakage_delay_s(manifold: Manifold, track: Track, other: Track) -> float:
    """Return the largest difference, at any microphone, between the delays of the two tracks' plane waves."""
    radius = 1 - to_versine(manifold.geometry_type, track.elevation_coordinate)
    other_radius = 1 - to_versine(manifold.geometry_type, other.elevation_coordinate)
    x = radius * math.cos(track.state[AZIMUTH]) - other_radius * math.cos(other.state[AZIMUTH])
    y = radius * math.sin(track.state[AZIMUTH]) - other_radius * math.sin(other.state[AZIMUTH])
    max_delay_s = 0.0
    for m in range(len(manifold.models.positions_s)):
        max_delay_s = max(
            max_delay_s, abs(manifold.models.positions_s[m, 0] * x + manifold.models.positions_s[m, 1] * y)
        )
    return max_delay_s


@helper
def _compute_prominence(correlation: Array, min_delay_s: float) -> float:
    """Return the maximum of `correlation` at the delays above `min_delay_s`, minus its maximum at the others."""
    boundary = min(math.ceil((min_delay_s - _MIN_DELAY_S) / _DELAY_STEP_S) + 1, _DELAY_COUNT)
    early_peak = late_peak = np.float32(0)
    for d in range(boundary):
        early_peak = max(early_peak, correlation[d])
    for d in range(boundary, _DELAY_COUNT):
        late_peak = max(late_peak, correlation[d])
    return float(late_peak - early_peak)
