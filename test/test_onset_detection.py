"""Spatial whitening and onset detection."""

import numpy as np
import pytest
from scenes import sample_complex_normal

from bnp_audition.dsp.whitening import IMAG, REAL, WhitenedFrames, split_complex, whiten_frames
from bnp_audition.localization.onset_detection import MAX_ONSETS_PER_FRAME, OnsetDetector

MICROPHONE_COUNT = 4
BIN_COUNT = 100


def make_frames(power):
    """Return frames with the `(frames, bins)` `power`, and their random `(frames, microphones, bins)` unit vectors."""
    vectors = sample_complex_normal(np.random.default_rng(0), len(power), MICROPHONE_COUNT, BIN_COUNT)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return WhitenedFrames(split_complex(vectors * np.sqrt(power)[:, None], 1), power.astype(np.float32)), vectors


def detect_onsets(frames, echo_mask=None):
    return OnsetDetector(MICROPHONE_COUNT, BIN_COUNT).process(frames, echo_mask)


@pytest.mark.parametrize("microphone_count", [2, 5, 8])
@pytest.mark.parametrize("is_complex", [False, True])
def test_whitening_equals_the_matrix_product(microphone_count, is_complex):
    rng = np.random.default_rng(0)
    matrices = sample_complex_normal(rng, microphone_count, microphone_count, BIN_COUNT)
    spectra = sample_complex_normal(rng, microphone_count, 3, BIN_COUNT + 9).astype(np.complex64)
    planes = split_complex(matrices, 0)
    frames = whiten_frames(planes if is_complex else planes[:1], spectra, 5)
    expected = np.einsum("mkf,ktf->tmf", matrices if is_complex else matrices.real, spectra[..., 5 : 5 + BIN_COUNT])
    np.testing.assert_allclose(frames.spectra[:, REAL] + 1j * frames.spectra[:, IMAG], expected, atol=1e-5)
    np.testing.assert_allclose(frames.power, np.sum(abs(expected) ** 2, axis=1), rtol=1e-4)


def test_only_unmasked_bins_whose_power_rises_are_onsets():
    power = np.ones((20, BIN_COUNT))
    power[15, [10, 20, 30, 40]] = [5, 1.5, 8, 3]
    echo_mask = np.zeros(power.shape, bool)
    echo_mask[15, 30] = True
    frames, vectors = make_frames(power)
    onsets = detect_onsets(frames, echo_mask)
    np.testing.assert_array_equal(onsets.frame_offsets, [0] * 16 + [2] * 5)
    np.testing.assert_array_equal(onsets.bins, [10, 40])
    np.testing.assert_allclose(onsets.power_ratios, [5, 3], rtol=1e-3)
    np.testing.assert_allclose(onsets.vectors, vectors[15, :, [10, 40]], atol=1e-6)


def test_largest_power_ratios_are_selected_when_there_are_too_many():
    power = np.ones((20, BIN_COUNT))
    power[15] = np.geomspace(2, 200, BIN_COUNT)
    bins = detect_onsets(make_frames(power)[0]).bins
    assert MAX_ONSETS_PER_FRAME - 2 <= len(bins) <= MAX_ONSETS_PER_FRAME
    np.testing.assert_array_equal(bins, np.arange(BIN_COUNT - len(bins), BIN_COUNT))


def test_onsets_after_digital_silence_are_spread_over_the_band():
    power = np.zeros((11, BIN_COUNT))
    power[10] = 1
    np.testing.assert_array_equal(detect_onsets(make_frames(power)[0]).bins, np.arange(0, BIN_COUNT, 4))


def test_onsets_are_independent_of_block_size():
    frames, _ = make_frames(np.random.default_rng(1).exponential(size=(30, BIN_COUNT)))
    expected = detect_onsets(frames)
    detector = OnsetDetector(MICROPHONE_COUNT, BIN_COUNT)
    cuts = [1, 1, 3, 12]
    blocks = map(WhitenedFrames, np.split(frames.spectra, cuts), np.split(frames.power, cuts))
    parts = [*map(detector.process, blocks), detector.flush()]
    counts = np.concatenate([np.diff(part.frame_offsets) for part in parts])
    np.testing.assert_array_equal(counts, np.diff(expected.frame_offsets))
    for field in ("bins", "power_ratios", "vectors"):
        actual = np.concatenate([getattr(part, field) for part in parts])
        np.testing.assert_array_equal(actual, getattr(expected, field))
