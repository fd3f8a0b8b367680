"""Tests of the MUSIC spectrum, peak picking, the MUSIC tracker and its model file."""

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_8,
    RATE,
    compute_max_error_deg,
    get_azimuths_deg,
    sample_complex_normal,
    simulate_speakers,
    split_randomly,
)

from bnp_audition import api
from bnp_audition.localization.music import compute_music_spectrum
from bnp_audition.localization.peak_picking import estimate_source_count, find_peaks

AZIMUTHS_DEG = [40, -100]
MODEL_YAML = """\
# bnp_audition tracking model
# Each pair is [off, on].
version: 1
microphones: 8
spectrum: {step_s: 0.1, average_s: 0.3, low_hz: 500.0, high_hz: 2800.0, grid_deg: 5.0,
  max_sources: 3}
mean_db: [-1.0, 5.0]
strength: [30.0, 9.0]
shape: [9.0, 4.0]
rate: [25.0, 14.0]
transitions:
  off_alone: [20.0, 2.0]
  off_beside_on: [5.0, 4.0]
  on_alone: [3.0, 9.0]
  on_beside_on: [2.0, 12.0]
"""


@pytest.fixture(scope="module")
def mixture():
    return simulate_speakers(CIRCULAR_ARRAY_8, AZIMUTHS_DEG, duration_s=5)[0]


def test_music_spectrum_equals_the_sum_over_noise_eigenvectors():
    rng = np.random.default_rng(0)
    snapshots = sample_complex_normal(rng, 3, 4, 20)
    steering = sample_complex_normal(rng, 3, 5, 4)
    steering /= np.linalg.norm(steering, axis=2, keepdims=True)
    covariances = snapshots @ snapshots.conj().transpose(0, 2, 1)
    weighted_sum = np.zeros(5)
    total_weight = 0
    for covariance, bin_steering in zip(covariances, steering, strict=True):
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        weighted_sum += np.sqrt(eigenvalues[-1]) / (abs(bin_steering.conj() @ eigenvectors[:, :2]) ** 2).sum(axis=1)
        total_weight += np.sqrt(eigenvalues[-1])
    expected = 10 * np.log10(weighted_sum / total_weight)
    np.testing.assert_allclose(compute_music_spectrum(covariances, steering, 2), expected)


def test_find_peaks_wraps_around_only_on_a_circular_grid():
    values = np.array([3.0, 1, 2, 2, 0, 4])
    assert find_peaks(values, circular=True).tolist() == [5, 2]
    assert find_peaks(values, circular=False).tolist() == [5, 0, 2]


@pytest.mark.parametrize(
    ("weights", "expected_count"),
    [([], 0), ([5], 1), ([5, 4], 2), ([5, 4, 0.1], 2), ([5, 4, 0.1, 1e-9], 2), ([9, 0.2], 1)],
)
def test_source_count_ends_at_the_largest_weight_ratio(weights, expected_count):
    assert estimate_source_count(np.array(weights, float)) == expected_count


def test_tracker_without_a_model_trains_online(mixture):
    updates = api.track(mixture, CIRCULAR_ARRAY_8, rate=RATE, method="music").steps
    is_correct = [compute_max_error_deg(get_azimuths_deg(update.sources), AZIMUTHS_DEG) < 4 for update in updates[15:]]
    assert np.mean(is_correct) > 0.8


def test_tracker_with_a_saved_model_detects_sources_within_a_second(mixture, tmp_path):
    model = api.train(simulate_speakers(CIRCULAR_ARRAY_8, [170], duration_s=6, seed=4)[0], CIRCULAR_ARRAY_8, rate=RATE)
    model_path = tmp_path / "model.yaml"
    model_path.write_text(model.to_yaml())
    assert api.load_model(model_path).to_yaml() == model.to_yaml()
    updates = api.track(mixture[RATE:], CIRCULAR_ARRAY_8, rate=RATE, method="music", model=model_path).steps
    assert compute_max_error_deg(get_azimuths_deg(updates[8].sources), AZIMUTHS_DEG) < 4


def test_model_file_keeps_the_released_format(tmp_path):
    (tmp_path / "model.yaml").write_text(MODEL_YAML)
    model = api.load_model(tmp_path / "model.yaml")
    assert model.to_yaml() == MODEL_YAML
    np.testing.assert_allclose(model.hmm.std_db, np.sqrt([25 / 9, 14 / 4]))


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("[25.0, 14.0]", "[25.0, 0]", r"positive numbers for rate, got \[25.0, 0.0\]"),
        ("[-1.0, 5.0]", "[nan, 5.0]", "2 finite numbers for mean_db"),
        ("[9.0, 4.0]", "[9.0]", "2 finite numbers for shape"),
        ("on_alone", "unknown", "the key 'on_alone' is missing"),
        ("max_sources: 3", "max_sources: 99", "max_sources"),
    ],
)
def test_load_model_names_the_invalid_key(tmp_path, valid_text, invalid_text, expected_message):
    (tmp_path / "model.yaml").write_text(MODEL_YAML.replace(valid_text, invalid_text))
    with pytest.raises(api.InputError, match=f"model.yaml is a corrupt model .*{expected_message}"):
        api.load_model(tmp_path / "model.yaml")


def test_tracker_updates_do_not_depend_on_the_block_size(mixture):
    expected_updates = api.make_tracker(CIRCULAR_ARRAY_8, RATE, method="music").process(mixture)
    tracker = api.make_tracker(CIRCULAR_ARRAY_8, RATE, method="music")
    actual_updates = [update for block in split_randomly(mixture) for update in tracker.process(block)]
    for expected, actual in zip(expected_updates, actual_updates, strict=True):
        assert expected.sample == actual.sample
        np.testing.assert_allclose(get_azimuths_deg(expected.sources), get_azimuths_deg(actual.sources), atol=0.01)


def test_train_rejects_pure_noise():
    with pytest.raises(api.InputError, match="No source was detected"):
        api.train(np.random.default_rng(0).standard_normal((2 * RATE, 8)), CIRCULAR_ARRAY_8, rate=RATE)
