"""The posterior direction of each time-frequency bin, and the masks and sources it gives (Otsuka, section 3.3.3)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.steering import AzimuthGrid, compute_steering_vectors
from bnp_audition.datatypes import Direction
from bnp_audition.localization.peak_picking import estimate_source_count, find_peaks, get_neighbors
from bnp_audition.localization.steered_response import SteeredResponse
from bnp_audition.separation.hdp.gibbs import HdpSampler
from bnp_audition.separation.hdp.state import SILENT_LABEL, make_observations
from bnp_audition.settings import Settings, define_setting
from bnp_audition.utils.angles import compute_angle_between_deg, wrap_angle_deg
from bnp_audition.utils.array_types import Array, ProgressCallback, Spectra, ignore_progress

SAME_SOURCE_TOLERANCE_DEG = 15.0
"""The largest angle between two directions that are attributed to the same source."""
_MIN_BIN_FRACTION = 1e-3  # of all time-frequency bins, for an arrival; the sampler always has a few tiny components
_MIN_DIRECT_PATH_FRACTION = 0.07  # a direction below this contains only reverberation and background noise
_SOURCE_WEIGHT_FLOOR = 0.02  # fraction of the largest weight to which smaller ones are clamped in source counting


@dataclass(frozen=True)
class HdpSettings(Settings):
    """Settings of the HDP sampler."""

    frame_s: float = define_setting(0.064, "STFT frame length, in seconds; frames overlap by 75%.", 0.016, 0.256)
    high_hz: float = define_setting(
        8000.0, "Highest modeled frequency, in Hz; higher bins use the masks of the octave below it.", 1000.0, 48000.0
    )
    grid_deg: float = define_setting(5.0, "Spacing of the azimuth grid, in degrees.", 2.0, 30.0)
    classes: int = define_setting(8, "Maximum number of mixture components initialized at direction peaks.", 1, 32)
    spread: float = define_setting(
        0.01, "Diagonal loading ε of the spatial prior; larger tolerates more steering vector mismatch.", 1e-4, 1.0
    )
    burn_in: int = define_setting(5, "Number of initial Gibbs sweeps that are discarded.", 0, 1000)
    sweeps: int = define_setting(15, "Number of Gibbs sweeps after the burn-in that the masks average.", 1, 255)


@dataclass(frozen=True)
class Arrival:
    """Directional sound that the sampler assigned to one grid direction."""

    grid_index: int
    direction: Direction
    """The direction of arrival, refined to a finer resolution than the grid's."""
    weight: float
    """P_d of equation 3.14 times the squared direct-path fraction, which discounts reverberant components."""


@dataclass(frozen=True, eq=False)
class DirectionPosterior:
    """Posterior draws of the direction of each time-frequency bin, and the arrivals detected in them."""

    direction_indices: Array
    """`(sweeps, frames, bins)` index into the grid followed by the noise directions, or `SILENT_LABEL`."""
    arrivals: tuple[Arrival, ...]
    """The arrivals in descending order of weight. They exclude the noise directions and diffuse sound."""

    def compute_mask(self, indices: Sequence[int]) -> Array:
        """Return the `(frames, bins)` mask of equation 3.13, summed over the direction `indices` (equation 6.2)."""
        counts = np.zeros(self.direction_indices.shape[1:], np.float32)
        for index in indices:
            counts += (self.direction_indices == index).sum(axis=0, dtype=np.uint8)
        return counts / len(self.direction_indices)

    def group_arrivals(self, source_count: int | None = None) -> list[list[Arrival]]:
        """Group the arrivals by azimuth and return one list for each source, all in descending order of weight.

        At most `source_count` sources are returned. If it is None, it is estimated as in section 3.3.3.
        """
        groups: list[list[Arrival]] = []
        for arrival in self.arrivals:
            azimuth_deg = arrival.direction.azimuth_deg
            distances_deg = abs(wrap_angle_deg([group[0].direction.azimuth_deg - azimuth_deg for group in groups]))
            if groups and distances_deg.min() <= SAME_SOURCE_TOLERANCE_DEG:
                groups[distances_deg.argmin()].append(arrival)
            else:
                groups.append([arrival])
        weights = np.array([sum(arrival.weight for arrival in group) for group in groups])
        ranking = np.argsort(-weights)
        source_count = source_count or estimate_source_count(weights[ranking], _SOURCE_WEIGHT_FLOOR)
        return [groups[index] for index in ranking[:source_count]]


def sample_direction_posterior(
    spectra: Spectra,
    frequencies: Array,
    array: MicrophoneArray,
    *,
    noise_directions: Sequence[Direction] = (),
    settings: HdpSettings = HdpSettings(),
    seed: int = 0,
    on_progress: ProgressCallback = ignore_progress,
    after_sweep: Callable[[HdpSampler, int], None] | None = None,
) -> DirectionPosterior:
    """Assign each time-frequency bin to a direction by collapsed Gibbs sampling (Otsuka, section 3.3).

    Args:
        spectra: `(frames, bins, M)` STFT.
        frequencies: `(bins,)` frequency of each bin in Hz.
        array: The M microphones.
        noise_directions: Directions of the robot's ego-noise, which are appended to the grid (section 6.3.1).
        settings: Grid, prior and sweep counts.
        seed: Seed of the random number generator.
        on_progress: Called with the fraction of the sweeps that are done.
        after_sweep: Called with the sampler and the sweep index, which is negative during the burn-in. It may change
            the sampler's observations, as the dereverberation of chapter 4 does.

    Returns:
        The direction draws after the burn-in, and the arrivals. A silent input has no arrivals.
    """
    direction_indices = np.full((settings.sweeps, *spectra.shape[:2]), SILENT_LABEL, np.uint8)
    grid = AzimuthGrid.from_array(array, settings.grid_deg)
    unit_vectors = np.vstack([grid.vectors, *(direction.vector for direction in noise_directions)])
    observations = make_observations(
        spectra, compute_steering_vectors(array, frequencies, unit_vectors), settings.spread
    )
    is_active = observations.scaled_spectra.any(axis=2)
    if not is_active.any():
        return DirectionPosterior(direction_indices, ())

    response = SteeredResponse(array, frequencies, spectra)
    labels, directions = _initialize_components(response, grid, unit_vectors, settings.classes)
    labels = np.where(is_active, labels, SILENT_LABEL)
    sampler = HdpSampler(observations, labels, directions, np.random.default_rng(seed))
    direction_by_label = np.full(SILENT_LABEL + 1, SILENT_LABEL, np.uint8)
    for sweep in range(-settings.burn_in, settings.sweeps):
        sampler.run_sweep()
        if after_sweep:
            after_sweep(sampler, sweep)
        if sweep >= 0:
            direction_by_label[: len(sampler.state.directions)] = sampler.state.directions
            direction_indices[sweep] = direction_by_label[sampler.state.labels].T
        on_progress((settings.burn_in + sweep + 1) / (settings.burn_in + settings.sweeps))

    # A noise component can move from its noise direction to the grid direction above it, so arrivals are excluded
    # by their refined direction.
    noise_vectors = array.mirror_to_front(unit_vectors[len(grid) :])
    arrivals = tuple(
        arrival
        for arrival in _detect_arrivals(DirectionPosterior(direction_indices, ()), response, grid)
        if (compute_angle_between_deg(noise_vectors, arrival.direction.vector) > SAME_SOURCE_TOLERANCE_DEG).all()
    )
    return DirectionPosterior(direction_indices, arrivals)


def _initialize_components(
    response: SteeredResponse, grid: AzimuthGrid, unit_vectors: Array, max_peak_count: int
) -> tuple[Array, Array]:
    """Return the initial `(bins, frames)` labels and the `(components,)` direction indices.

    There is one component at each peak of the direction histogram and at each noise direction. One more takes the half
    of the time-frequency bins that are least similar to those steering vectors.

    Section 3.3.4 starts from random directions instead. One component then soon contains both a source and the
    reverberation, and updates of single labels never split it.
    """
    histogram = response.compute_votes(unit_vectors)[: len(grid)]
    histogram = 2 * histogram + sum(get_neighbors(histogram, grid.is_circular))
    peak_indices = find_peaks(histogram, grid.is_circular)[:max_peak_count]
    directions = np.append(peak_indices, np.arange(len(grid), len(unit_vectors)))
    if not len(directions):
        directions = np.zeros(1, int)
    labels, similarities = response.find_best_matches(unit_vectors[directions])
    labels[similarities < np.median(similarities, axis=1, keepdims=True)] = len(directions)
    return labels, np.append(directions, histogram.argmin())


def _detect_arrivals(posterior: DirectionPosterior, response: SteeredResponse, grid: AzimuthGrid) -> list[Arrival]:
    """Return the grid directions that contain significant direct sound, in descending order of weight."""
    counts = np.sum(
        [np.bincount(draw.ravel(), minlength=SILENT_LABEL + 1)[:SILENT_LABEL] for draw in posterior.direction_indices],
        axis=0,
    )
    arrivals = []
    for grid_index in np.flatnonzero(counts[: len(grid)] > _MIN_BIN_FRACTION * counts.sum()).tolist():
        scatter = response.compute_scatter_matrices(posterior.compute_mask([grid_index]))
        direction = response.refine_direction(scatter, grid.azimuths_deg[grid_index], grid.step_deg)
        direct_path_fraction = float(response.compute_direct_path_fraction(scatter, direction.vector[None])[0])
        if direct_path_fraction >= _MIN_DIRECT_PATH_FRACTION and response.is_significant(direction):
            arrivals.append(Arrival(grid_index, direction, response.count_bins(scatter) * direct_path_fraction**2))
    return sorted(arrivals, key=lambda arrival: -arrival.weight)
