"""The playback gate, on a microphone signal that is a scaled copy of the playback."""

import numpy as np
import pytest
from scenes import RATE

from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.echo_cancellation.playback_gate import PlaybackGate

FRAMING = Framing(RATE, 512, 256)
BAND = slice(5, 241)
FRAMES_PER_SEGMENT = 2
FRAME_COUNT = 200


def make_gate():
    return PlaybackGate(FRAMING, BAND, FRAMES_PER_SEGMENT)


def make_playback(amplitude=0.1):
    return amplitude * np.random.default_rng(0).uniform(-1, 1, FRAME_COUNT * FRAMING.hop_length)


def compute_power(signal):
    spectra = StreamingStft(FRAMING, 1).process(signal[:, None])
    return np.ascontiguousarray(abs(spectra[:, BAND, 0]) ** 2)


@pytest.mark.parametrize("echo_gain", [1e-3, 1, 1e3])
def test_echo_is_masked_at_any_gain_but_a_louder_source_is_not(echo_gain):
    playback = make_playback()
    power = compute_power(echo_gain * playback)
    power[-1, 50:60] += 100 * power.mean()
    expected = np.ones(power.shape, bool)
    expected[-1, 50:60] = False
    np.testing.assert_array_equal(make_gate().process(playback, power)[20:], expected[20:])


@pytest.mark.parametrize(("amplitude", "is_masked"), [(4e-4, False), (6e-4, True)])
def test_playback_below_the_silence_threshold_masks_nothing_despite_a_dc_offset(amplitude, is_masked):
    playback = make_playback(amplitude) + 0.01
    mask = make_gate().process(playback, compute_power(playback))
    assert np.all(mask[50:] == is_masked)


def test_mask_ends_after_the_playback_stops():
    playback = make_playback()
    playback[len(playback) // 2 :] = 0
    mask = make_gate().process(playback, compute_power(playback + 0.1 * make_playback()[::-1]))
    assert mask[FRAME_COUNT // 2 + 2].mean() > 0.99  # the held power covers the echo's tail
    assert not mask[-10:].any()


def test_mask_is_independent_of_block_size_and_the_input_is_not_modified():
    playback = make_playback().astype(np.float32)
    playback[5000:20000] *= 1e-3
    original_playback = playback.copy()
    power = compute_power(playback + make_playback()[::-1])
    gate = make_gate()
    cuts = FRAMES_PER_SEGMENT * np.array([1, 1, 4, 30])
    blocks = zip(np.split(playback, FRAMING.hop_length * cuts), np.split(power, cuts), strict=True)
    mask = np.concatenate([*(gate.process(*block) for block in blocks), gate.flush()])
    assert 0 < mask.mean() < 1
    np.testing.assert_array_equal(mask, make_gate().process(playback, power))
    np.testing.assert_array_equal(playback, original_playback)


@pytest.mark.parametrize(("sample_count", "frame_count"), [(256, 1), (512, 3)])
def test_incomplete_segment_or_mismatched_power_is_rejected(sample_count, frame_count):
    with pytest.raises(ValueError, match=f"got {sample_count} samples"):
        make_gate().process(np.zeros(sample_count), np.zeros((frame_count, BAND.stop - BAND.start), np.float32))
