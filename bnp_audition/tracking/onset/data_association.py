"""Soft data association: a mixture model that assigns the onsets of one update to the tracks and the background.

The background consists of diffuse sound and clutter, which is plane waves from arbitrary directions, such as
reflections. As in Otsuka's chapter 7, both the "on" and the "off" class are estimated: the concentration of a source's
onsets, and the clutter fraction. Both estimates use only onsets, so silence leaves them unchanged.

Every likelihood here is a ratio to the likelihood of diffuse sound.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bnp_audition.arrays.manifold import to_versine, wrap_angle
from bnp_audition.arrays.manifold_steering import Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.localization.cacg_likelihood import (
    AZIMUTH_GRADIENT,
    AZIMUTH_INFORMATION,
    CONCENTRATION_GRADIENT,
    ELEVATION_GRADIENT,
    ELEVATION_INFORMATION,
    LIKELIHOOD_RATIO,
)
from bnp_audition.tracking.onset import kalman
from bnp_audition.tracking.onset.state import (
    AZIMUTH,
    ESTABLISHED_TRACK_S,
    MIN_SOURCE_SEPARATION,
    SharedState,
    Timing,
    Track,
    TrackSlots,
    compute_track_distance,
    is_active,
    is_near_vertical,
)
from bnp_audition.utils.array_types import Array

HYPOTHESIS_WEIGHT = 0.2
"""The mixture weight that a source is given when its presence is tested against its absence."""
EVIDENCE_SCALE = 0.5
"""Overlapping time-frequency bins are correlated, so their log-likelihood ratios are scaled by this factor."""
_MEASUREMENT_SCALE = 0.15  # the same for angle measurements; smaller, as adjacent bins have the same early reflections

_EM_ITERATION_COUNT = 2
_MIN_BACKGROUND_WEIGHT = 0.15
_PRIOR_WEIGHT_OFFSET = 0.02  # added to a track's recent weight, so that it can recover from zero
_PRIOR_ONSET_COUNT = 5.0  # the strength of the Dirichlet prior on the weights

_REFLECTION_FRACTION = 0.15  # of a source's onsets, which arrive by way of the floor or the ceiling
_MAX_REFLECTION_ARC = math.radians(4.0)  # the horizontal arc between a reflection and its source's azimuth
_MAX_REFLECTION_AZIMUTH_OFFSET = 1.0  # radians; limits that arc near the poles
_MIN_REFLECTION_ELEVATION_OFFSET = 0.1  # in the elevation coordinate

_LEARNING_RATE = 1e-3  # per onset
_MIN_CLUTTER_FRACTION = 0.05
_MAX_CLUTTER_FRACTION = 0.95
_MAX_LOG_CONCENTRATION = 1.5  # in absolute value


class Mixture(NamedTuple):
    """The mixture that was fitted to the onsets of one update."""

    track_weights: Array
    """`(slots,)`, zero for a track that is not in the mixture."""
    background_weight: float
    track_ratios: Array
    """`(slots, onsets)` likelihood ratios, including reflections. A row is undefined if its weight is zero."""
    background_ratios: Array
    """`(onsets,)` likelihood ratios of the background."""
    total_ratios: Array
    """`(onsets,)` likelihood ratios of the mixture: the weighted sum of its components."""


@helper
def compute_background_ratios(grid_ratios: Array, clutter_fraction: float) -> tuple[Array, Array]:
    """Return the `(onsets,)` likelihood ratios of the clutter, and of the background that has `clutter_fraction` of it.

    `grid_ratios` holds the `(onsets, grid points)` likelihood ratios. Clutter is uniform over the grid.
    """
    onset_count, point_count = grid_ratios.shape
    clutter_ratios, background_ratios = np.empty(onset_count), np.empty(onset_count)
    for n in range(onset_count):
        total = np.float32(0)
        for d in range(point_count):
            total += grid_ratios[n, d]
        clutter_ratios[n] = total / point_count
        background_ratios[n] = 1 - clutter_fraction + clutter_fraction * clutter_ratios[n]
    return clutter_ratios, background_ratios


@helper
def add_reflections(manifold: Manifold, track: Track, grid_ratios: Array, direct_ratios: Array, ratios: Array) -> None:
    """Let a track explain the onsets from steeper directions at its azimuth, so that they start no other track.

    Args:
        manifold: The array manifold.
        track: The track.
        grid_ratios: `(onsets, grid points)` likelihood ratios.
        direct_ratios: `(onsets,)` likelihood ratios of the direct path. They are scaled in place by its fraction.
        ratios: `(onsets,)` output: the likelihood ratios of the direct path and the reflections together.
    """
    geometry_type = manifold.geometry_type
    azimuths, coordinates = manifold.grid_azimuths, manifold.grid_elevation_coordinates
    point_count = 0
    ratios[:] = 0
    if not is_near_vertical(geometry_type, track.elevation_coordinate):
        azimuth = track.state[AZIMUTH]
        min_coordinate = abs(track.elevation_coordinate) + _MIN_REFLECTION_ELEVATION_OFFSET
        for d in range(len(azimuths)):
            if abs(coordinates[d]) <= min_coordinate:
                continue
            azimuth_offset = abs(wrap_angle(azimuths[d] - azimuth))
            if (
                azimuth_offset < _MAX_REFLECTION_AZIMUTH_OFFSET
                and azimuth_offset * (1 - to_versine(geometry_type, coordinates[d])) < _MAX_REFLECTION_ARC
            ):
                point_count += 1
                for n in range(len(ratios)):
                    ratios[n] += grid_ratios[n, d]
    direct_fraction = 1 - _REFLECTION_FRACTION if point_count else 1.0
    for n in range(len(ratios)):
        direct_ratios[n] *= direct_fraction
        ratios[n] = direct_ratios[n] + _REFLECTION_FRACTION * ratios[n] / max(point_count, 1)


@helper
def fit_mixture(tracks: TrackSlots, track_ratios: Array, background_ratios: Array) -> Mixture:
    """Estimate the mixture weights by MAP-EM, with the tracks' recent weights as the prior mean and the start.

    Args:
        tracks: The track slots.
        track_ratios: `(slots, onsets)` likelihood ratios. Only the rows of tracks in the mixture are read.
        background_ratios: `(onsets,)` likelihood ratios of the background.

    Returns:
        The fitted mixture.
    """
    onset_count = len(background_ratios)
    weights = np.zeros(len(tracks))
    for k in range(len(tracks)):
        if tracks[k].is_in_mixture:
            weights[k] = tracks[k].mixture_weight + _PRIOR_WEIGHT_OFFSET
    background_weight = _limit_track_weights(weights)
    prior_weights = weights.copy()
    total_ratios = np.empty(onset_count)
    _sum_components(weights, track_ratios, background_weight, background_ratios, total_ratios)
    for _ in range(_EM_ITERATION_COUNT):
        for k in range(len(tracks)):
            if weights[k]:
                ratio_sum = 0.0
                for n in range(onset_count):
                    ratio_sum += track_ratios[k, n] / total_ratios[n]
                expected_count = weights[k] * ratio_sum + _PRIOR_ONSET_COUNT * prior_weights[k]
                weights[k] = expected_count / (onset_count + _PRIOR_ONSET_COUNT)
        background_weight = _limit_track_weights(weights)
        _sum_components(weights, track_ratios, background_weight, background_ratios, total_ratios)
    return Mixture(weights, background_weight, track_ratios, background_ratios, total_ratios)


@helper
def _limit_track_weights(weights: Array) -> float:
    """Scale `weights` down in place if they leave less than `_MIN_BACKGROUND_WEIGHT`; return the weight they leave."""
    total = weights.sum()
    scale = (1 - _MIN_BACKGROUND_WEIGHT) / max(total, 1 - _MIN_BACKGROUND_WEIGHT)
    for k in range(len(weights)):
        weights[k] *= scale
    return 1 - total * scale


@helper
def _sum_components(
    weights: Array, track_ratios: Array, background_weight: float, background_ratios: Array, total_ratios: Array
) -> None:
    for n in range(len(total_ratios)):
        total_ratios[n] = background_weight * background_ratios[n]
    for k in range(len(weights)):
        if weights[k]:
            for n in range(len(total_ratios)):
                total_ratios[n] += weights[k] * track_ratios[k, n]


@helper
def compute_total_evidence(mixture: Mixture) -> float:
    """Return the scaled log-likelihood ratio of `mixture` against its background alone."""
    evidence = 0.0
    for n in range(len(mixture.total_ratios)):
        evidence += math.log(mixture.total_ratios[n] / mixture.background_ratios[n])
    return EVIDENCE_SCALE * evidence


@helper
def compute_track_evidence(
    geometry_type: int, tracks: TrackSlots, slot: int, timing: Timing, mixture: Mixture
) -> float:
    """Return the scaled log-likelihood ratio of a source's presence against the mixture without it.

    An established, active track does not compete with the tracks that it is passing.

    Args:
        geometry_type: The geometry type of the array.
        tracks: The track slots.
        slot: The index of the track to test.
        timing: The update interval and the timeouts.
        mixture: The fitted mixture.
    """
    track = tracks[slot]
    is_established = track.active_s > ESTABLISHED_TRACK_S and is_active(track, timing)
    competing_ratios = np.zeros(len(mixture.total_ratios))
    competing_weight = 0.0
    for k in range(len(tracks)):
        if k == slot or not mixture.track_weights[k]:
            continue
        if is_established and compute_track_distance(geometry_type, track, tracks[k]) < MIN_SOURCE_SEPARATION:
            continue
        competing_weight += mixture.track_weights[k]
        for n in range(len(competing_ratios)):
            competing_ratios[n] += mixture.track_weights[k] * mixture.track_ratios[k, n]
    evidence = 0.0
    for n in range(len(competing_ratios)):
        null_ratio = competing_ratios[n] + (1 - competing_weight) * mixture.background_ratios[n]
        evidence += math.log(1 - HYPOTHESIS_WEIGHT + HYPOTHESIS_WEIGHT * mixture.track_ratios[slot, n] / null_ratio)
    return EVIDENCE_SCALE * evidence


@helper
def correct_track(track: Track, slot: int, terms: Array, mixture: Mixture) -> None:
    """Correct a track with the onsets, weighted by the responsibility of its direct path.

    An onset that other tracks also explain is weighted less.

    Args:
        track: The track to modify.
        slot: Its index in `mixture`.
        terms: Its `(TERM_COUNT, onsets)` terms from `compute_direction_terms`.
        mixture: The fitted mixture.
    """
    track_weight = mixture.track_weights[slot]
    azimuth_gradient = azimuth_information = elevation_gradient = elevation_information = 0.0
    for n in range(len(mixture.total_ratios)):
        total_ratio = mixture.total_ratios[n]
        foreground_ratio = total_ratio - mixture.background_weight * mixture.background_ratios[n]
        responsibility = track_weight * terms[LIKELIHOOD_RATIO, n] / total_ratio
        foreground_fraction = track_weight * mixture.track_ratios[slot, n] / (foreground_ratio + 1e-9 * total_ratio)
        weight = _MEASUREMENT_SCALE * responsibility * foreground_fraction
        azimuth_gradient += weight * terms[AZIMUTH_GRADIENT, n]
        azimuth_information += weight * terms[AZIMUTH_INFORMATION, n]
        elevation_gradient += weight * terms[ELEVATION_GRADIENT, n]
        elevation_information += weight * terms[ELEVATION_INFORMATION, n]
    kalman.correct_azimuth(track, azimuth_gradient, azimuth_information)
    kalman.correct_elevation(track, elevation_gradient, elevation_information)


@helper
def update_model_parameters(shared: SharedState, terms: Array, clutter_ratios: Array, mixture: Mixture) -> None:
    """Apply one step of stochastic EM to the clutter fraction and the concentration.

    Args:
        shared: The record that holds both parameters.
        terms: `(slots, TERM_COUNT, onsets)` terms from `compute_direction_terms`.
        clutter_ratios: `(onsets,)` likelihood ratios of the clutter.
        mixture: The fitted mixture.
    """
    total_ratios, background_ratios = mixture.total_ratios, mixture.background_ratios
    clutter_step = concentration_step = 0.0
    for n in range(len(total_ratios)):
        responsibility = mixture.background_weight * background_ratios[n] / total_ratios[n]
        clutter_step += responsibility * shared.clutter_fraction * (clutter_ratios[n] / background_ratios[n] - 1)
    for k in range(len(mixture.track_weights)):
        if mixture.track_weights[k]:
            for n in range(len(total_ratios)):
                responsibility = mixture.track_weights[k] * terms[k, LIKELIHOOD_RATIO, n] / total_ratios[n]
                concentration_step += responsibility * terms[k, CONCENTRATION_GRADIENT, n]
    clutter_fraction = shared.clutter_fraction + _LEARNING_RATE * clutter_step
    log_concentration = shared.log_concentration + _LEARNING_RATE * concentration_step
    shared.clutter_fraction = min(max(clutter_fraction, _MIN_CLUTTER_FRACTION), _MAX_CLUTTER_FRACTION)
    shared.log_concentration = min(max(log_concentration, -_MAX_LOG_CONCENTRATION), _MAX_LOG_CONCENTRATION)
