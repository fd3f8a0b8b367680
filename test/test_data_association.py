"""The compiled cACG likelihood and mixture model of the onset tracker, against plain NumPy references."""

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_8, RATE, sample_complex_normal

from bnp_audition import api
from bnp_audition.arrays.manifold import make_manifold, to_elevation
from bnp_audition.arrays.manifold_steering import (
    GENERAL_ARRAY,
    STEERING_COMPONENT_COUNT,
    STEERING_VECTOR,
    compute_steering,
)
from bnp_audition.arrays.steering import compute_steering_vectors
from bnp_audition.dsp.jit import kernel
from bnp_audition.dsp.records import make_records
from bnp_audition.dsp.stft import Framing
from bnp_audition.dsp.whitening import REAL, split_complex
from bnp_audition.localization import cacg_likelihood as cacg
from bnp_audition.localization.onset_detection import Onsets
from bnp_audition.tracking.onset import data_association
from bnp_audition.tracking.onset.state import AZIMUTH, SharedState, Timing, Track
from bnp_audition.utils.angles import make_unit_vectors

ARRAYS = {
    "ring8": CIRCULAR_ARRAY_8,
    "irregular5": api.MicrophoneArray(np.random.default_rng(0).uniform(-0.06, 0.06, (5, 3))),
}
TIMING = Timing(update_interval_s=0.032, hold_s=0.6, keep_s=10.0)
ONSET_COUNT = 40
SOURCE_DIRECTION = np.array([0.7, 0.3])  # azimuth and elevation coordinate

compute_compiled_steering = kernel(compute_steering)
compute_grid_ratios = kernel(cacg.compute_grid_ratios)
compute_frame_ratios = kernel(cacg.compute_frame_ratios)
compute_direction_terms = kernel(cacg.compute_direction_terms)
fit_mixture = kernel(data_association.fit_mixture)
compute_track_evidence = kernel(data_association.compute_track_evidence)
update_model_parameters = kernel(data_association.update_model_parameters)


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_cacg_ratio(observation, steering_vector, direct_fraction, rank):
    """Return the cACG density over the uniform density, 1 / (det B · (zᴴ B⁻¹ z)^rank), for unit vectors."""
    direct_to_diffuse = direct_fraction / (1 - direct_fraction)
    shape_matrix = np.eye(len(observation)) + direct_to_diffuse * np.outer(steering_vector, steering_vector.conj())
    quadratic_form = (observation.conj() @ np.linalg.solve(shape_matrix, observation)).real
    return 1 / (np.linalg.det(shape_matrix).real * quadratic_form**rank)


class OnsetScene:
    """Noisy onsets of a source at `SOURCE_DIRECTION`, with reference computations for them."""

    def __init__(self, array):
        rng = np.random.default_rng(1)
        self.array = array
        self.manifold = make_manifold(array, Framing(RATE, 512, 256))
        self.bin_count = len(self.manifold.angular_frequencies)
        bins = rng.integers(0, self.bin_count, ONSET_COUNT)
        noise = 0.2 * sample_complex_normal(rng, ONSET_COUNT, len(array))
        vectors = normalize_rows(self.compute_reference_steering(SOURCE_DIRECTION)[bins] + noise).astype(np.complex64)
        self.onsets = Onsets(np.array([0, ONSET_COUNT]), bins, np.full(ONSET_COUNT, 3.0), vectors)
        self.ranks = self.manifold.effective_ranks[bins]
        self.direct_fractions = rng.uniform(0.3, 0.9, ONSET_COUNT)

    def compute_reference_steering(self, direction):
        """Return the `(bins, microphones)` whitened unit steering vectors."""
        azimuth, coordinate = direction
        vector = make_unit_vectors(*np.degrees([azimuth, to_elevation(self.manifold.geometry_type, coordinate)]))
        steering = compute_steering_vectors(self.array, self.manifold.angular_frequencies / (2 * np.pi), vector[None])
        whitening = self.manifold.whitening[REAL].astype(float)
        return normalize_rows(np.einsum("mkf,fk->fm", whitening, steering[:, 0]))

    def compute_reference_ratios(self, direction, direct_fractions):
        steering = self.compute_reference_steering(direction)[self.onsets.bins]
        return np.array(list(map(compute_cacg_ratio, self.onsets.vectors, steering, direct_fractions, self.ranks)))

    def compute_steering(self, direction):
        steering = np.empty((STEERING_COMPONENT_COUNT, 2, len(self.array), self.bin_count), np.float32)
        compute_compiled_steering(self.manifold, *direction, steering)
        return steering

    def compute_terms(self, direction):
        terms = np.empty((cacg.TERM_COUNT, ONSET_COUNT))
        steering = self.compute_steering(direction)
        compute_direction_terms(self.manifold, self.onsets, self.direct_fractions, steering, 0.0, terms)
        return terms


@pytest.fixture(scope="module", params=ARRAYS)
def scene(request):
    return OnsetScene(ARRAYS[request.param])


def test_grid_ratios_equal_the_cacg_density(scene):
    grid = np.column_stack([scene.manifold.grid_azimuths, scene.manifold.grid_elevation_coordinates])
    ratios = np.empty((ONSET_COUNT, len(grid)), np.float32)
    compute_grid_ratios(scene.manifold, scene.onsets, scene.direct_fractions, ratios)
    for point in range(0, len(grid), 23):
        expected = scene.compute_reference_ratios(grid[point], scene.direct_fractions)
        np.testing.assert_allclose(ratios[:, point], expected, rtol=1e-3)


def test_frame_ratios_equal_the_cacg_density(scene):
    frame = sample_complex_normal(np.random.default_rng(0), scene.bin_count, len(scene.array))
    ratios = np.empty(scene.bin_count, np.float32)
    steering_vector = scene.compute_steering(SOURCE_DIRECTION)[STEERING_VECTOR]
    compute_frame_ratios(scene.manifold, split_complex(frame.T, 0), steering_vector, ratios)
    ranks, steering = scene.manifold.effective_ranks, scene.compute_reference_steering(SOURCE_DIRECTION)
    expected = list(map(compute_cacg_ratio, normalize_rows(frame), steering, 2 * ranks / (1 + 2 * ranks), ranks))
    np.testing.assert_allclose(ratios, expected, rtol=1e-3)


def test_off_grid_ratio_and_concentration_gradient_equal_those_of_the_cacg_density(scene):
    terms = scene.compute_terms(SOURCE_DIRECTION)
    expected = scene.compute_reference_ratios(SOURCE_DIRECTION, scene.direct_fractions)
    step = 1e-5
    direct_to_diffuse = np.exp(step) * scene.direct_fractions / (1 - scene.direct_fractions)
    perturbed = scene.compute_reference_ratios(SOURCE_DIRECTION, direct_to_diffuse / (1 + direct_to_diffuse))
    np.testing.assert_allclose(terms[cacg.LIKELIHOOD_RATIO], expected, rtol=1e-3)
    np.testing.assert_allclose(terms[cacg.CONCENTRATION_GRADIENT], np.log(perturbed / expected) / step, atol=1e-3)


@pytest.mark.parametrize(
    ("offset", "gradient_row", "information_row"),
    [
        ([1, 0], cacg.AZIMUTH_GRADIENT, cacg.AZIMUTH_INFORMATION),
        ([0, 1], cacg.ELEVATION_GRADIENT, cacg.ELEVATION_INFORMATION),
    ],
    ids=["azimuth", "elevation"],
)
def test_angle_gradient_and_information_equal_finite_differences(scene, offset, gradient_row, information_row):
    step = 2e-3
    before, center, after = (
        scene.compute_reference_steering(SOURCE_DIRECTION + sign * step * np.array(offset))[scene.onsets.bins]
        for sign in (-1, 0, 1)
    )

    def compute_similarity(first, second):
        return abs(np.sum(first.conj() * second, axis=1)) ** 2

    similarity = compute_similarity(center, scene.onsets.vectors)
    difference = compute_similarity(after, scene.onsets.vectors) - compute_similarity(before, scene.onsets.vectors)
    slope = difference / (2 * step)
    curvature = (2 - compute_similarity(center, after) - compute_similarity(center, before)) / step**2
    # The derivative of the log ratio with respect to the similarity, with the steering error in its denominator.
    scale = scene.ranks * scene.direct_fractions / (1 - scene.direct_fractions * similarity + 0.03)
    terms = scene.compute_terms(SOURCE_DIRECTION)
    np.testing.assert_allclose(terms[gradient_row], scale * slope, rtol=1e-2, atol=2e-2)
    np.testing.assert_allclose(terms[information_row], scale * similarity * curvature, rtol=1e-2)


def make_mixture_input(log_ratio_mean=0.0):
    """Return four slots, of which slot 2 is not in the mixture, with likelihood ratios for them and the background."""
    rng = np.random.default_rng(0)
    tracks = make_records(Track, 4)
    tracks["serial_number"] = [1, 2, 3, 4]
    tracks["is_in_mixture"] = [True, True, False, True]
    tracks["mixture_weight"] = [0.3, 0.0, 0.5, 0.2]
    tracks["state"][:, AZIMUTH] = np.radians([0, 10, 50, 120])
    track_ratios = rng.lognormal(log_ratio_mean, 2, (4, ONSET_COUNT))
    track_ratios[2] = np.nan
    return tracks, track_ratios, rng.lognormal(0, 0.3, ONSET_COUNT)


@pytest.mark.parametrize(("log_ratio_mean", "is_background_at_minimum"), [(-2.0, False), (4.0, True)])
def test_mixture_weights_equal_plain_map_em(log_ratio_mean, is_background_at_minimum):
    tracks, track_ratios, background_ratios = make_mixture_input(log_ratio_mean)
    is_in_mixture = tracks["is_in_mixture"]
    ratios = np.vstack([track_ratios[is_in_mixture], background_ratios])

    def append_background_weight(track_weights):
        track_weights = track_weights * min(1, 0.85 / track_weights.sum())
        return np.append(track_weights, 1 - track_weights.sum())

    weights = prior_weights = append_background_weight(tracks["mixture_weight"][is_in_mixture] + 0.02)
    for _ in range(2):
        responsibilities = weights[:, None] * ratios / (weights @ ratios)
        counts = responsibilities.sum(axis=1) + 5 * prior_weights
        weights = append_background_weight(counts[:-1] / counts.sum())

    mixture = fit_mixture(tracks, track_ratios, background_ratios)
    np.testing.assert_allclose([*mixture.track_weights[is_in_mixture], mixture.background_weight], weights)
    np.testing.assert_allclose(mixture.total_ratios, weights @ ratios)
    assert mixture.track_weights[2] == 0
    assert np.isclose(mixture.background_weight, 0.15) == is_background_at_minimum


@pytest.mark.parametrize(("active_s", "competitors"), [(0.5, [1, 3]), (2.0, [3])], ids=["new", "established"])
def test_track_evidence_equals_the_log_likelihood_ratio_against_its_competitors(active_s, competitors):
    tracks, track_ratios, background_ratios = make_mixture_input()
    tracks[0].active_s = active_s
    mixture = fit_mixture(tracks, track_ratios, background_ratios)
    weights = mixture.track_weights[competitors]
    absent = weights @ track_ratios[competitors] + (1 - weights.sum()) * background_ratios
    present = 0.8 * absent + 0.2 * track_ratios[0]
    expected = 0.5 * np.log(present / absent).sum()
    assert compute_track_evidence(GENERAL_ARRAY, tracks, 0, TIMING, mixture) == pytest.approx(expected)


def test_model_parameters_follow_the_stochastic_em_step():
    tracks, track_ratios, clutter_ratios = make_mixture_input()
    shared = make_records(SharedState, 1)[0]
    shared.clutter_fraction = 0.3
    mixture = fit_mixture(tracks, track_ratios, 0.7 + 0.3 * clutter_ratios)
    terms = np.random.default_rng(1).standard_normal((len(tracks), cacg.TERM_COUNT, ONSET_COUNT))
    terms[:, cacg.LIKELIHOOD_RATIO] = track_ratios
    responsibilities = mixture.track_weights[:, None] * track_ratios / mixture.total_ratios
    background_count = ONSET_COUNT - np.nansum(responsibilities)
    clutter_count = np.sum(mixture.background_weight * 0.3 * clutter_ratios / mixture.total_ratios)

    update_model_parameters(shared, terms, clutter_ratios, mixture)

    assert shared.clutter_fraction - 0.3 == pytest.approx(1e-3 * (clutter_count - 0.3 * background_count))
    gradient = np.nansum(responsibilities * terms[:, cacg.CONCENTRATION_GRADIENT])
    assert shared.log_concentration == pytest.approx(1e-3 * gradient)
