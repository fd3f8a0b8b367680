"""Offline and online weighted prediction error (WPE) dereverberation in a simulated room."""

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_4,
    RATE,
    compute_max_error_deg,
    compute_snr_db,
    get_azimuths_deg,
    simulate_reverberant_speaker,
    split_randomly,
)

from bnp_audition import api
from bnp_audition.dereverberation.offline_wpe import OfflineWpe
from bnp_audition.dereverberation.online_wpe import OnlineWpe, OnlineWpeSettings
from bnp_audition.dereverberation.wpe import dereverberate_spectra, make_wpe_framing
from bnp_audition.dsp.stft import compute_stft

OFFLINE_AND_ONLINE = pytest.mark.parametrize("stream", [False, True], ids=["offline", "online"])
INPUT_FAULTS = ["silence", "muted_segment", "dead_channel", "duplicate_channel", "source_jump", "three_samples"]


@pytest.fixture(scope="module")
def scene():
    """The reverberant audio, and the direct sound and early reflections at the first microphone."""
    return simulate_reverberant_speaker(CIRCULAR_ARRAY_4, 70, 0.6, 6)


@pytest.mark.parametrize(("options", "min_improvement_db"), [({}, 4), ({"order": 20}, 4), ({"stream": True}, 2)])
def test_dereverberate_removes_late_reverberation_and_preserves_the_direction(scene, options, min_improvement_db):
    audio, reference = scene
    output = api.dereverberate(audio, rate=RATE, **options)
    assert output.shape == audio.shape
    assert compute_snr_db(output[:, 0], reference) > compute_snr_db(audio[:, 0], reference) + min_improvement_db
    assert compute_max_error_deg(get_azimuths_deg(api.locate(output, CIRCULAR_ARRAY_4, rate=RATE).sources), [70]) < 2


def test_dereverberate_improves_mono_audio(scene):
    audio, reference = scene
    output = api.dereverberate(audio[:, 0], rate=RATE)
    assert compute_snr_db(output[:, 0], reference) > compute_snr_db(audio[:, 0], reference) + 0.5


def infer_median_order(audio):
    framing, band = make_wpe_framing(RATE)
    _, orders = dereverberate_spectra(compute_stft(audio, framing)[:, band])
    return np.median(orders[10:120])


def test_inferred_order_increases_with_the_reverberation_time(scene):
    short_rt60_audio, _ = simulate_reverberant_speaker(CIRCULAR_ARRAY_4, 70, 0.15, 6)
    long_rt60_audio, _ = scene
    assert infer_median_order(long_rt60_audio) > 1.4 * infer_median_order(short_rt60_audio)


@OFFLINE_AND_ONLINE
def test_input_gain_only_scales_the_output(scene, stream):
    low_gain_output, high_gain_output = (
        api.dereverberate(gain * scene[0][: 2 * RATE], rate=RATE, stream=stream) / gain for gain in (1e-3, 1e3)
    )
    assert compute_snr_db(low_gain_output, high_gain_output + 1e-12) > 30


def test_offline_wpe_reports_increasing_progress_in_samples(scene):
    progress = []
    stage = OfflineWpe(RATE, 4, order=2, on_progress=progress.append)
    stage.process(scene[0][:RATE])
    stage.flush()
    assert (np.diff(progress) > 0).all()
    assert progress[0] < 0.01 * RATE
    assert RATE <= progress[-1] <= 1.032 * RATE


def test_online_wpe_is_causal_has_one_frame_of_latency_and_is_independent_of_the_block_size(scene):
    audio = scene[0][: 3 * RATE]
    stage = api.make_dereverberator(RATE, 4)
    output_blocks = []
    input_sample_count = 0
    for block in split_randomly(audio[: 2 * RATE]):
        output_blocks.append(stage.process(block))
        input_sample_count += len(block)
        assert input_sample_count - sum(map(len, output_blocks)) <= 0.032 * RATE
    output = np.concatenate(output_blocks)
    np.testing.assert_allclose(output, api.dereverberate(audio, rate=RATE, stream=True)[: len(output)], atol=2e-4)


def test_update_settings_changes_the_time_constant_but_not_the_order(scene):
    audio = scene[0][:RATE]
    stage = OnlineWpe(RATE, 4)
    stage.update_settings(OnlineWpeSettings(memory_s=0.5, order=2))
    output = stage.process(audio)
    np.testing.assert_array_equal(output, OnlineWpe(RATE, 4, settings=OnlineWpeSettings(memory_s=0.5)).process(audio))
    assert not np.array_equal(output, OnlineWpe(RATE, 4).process(audio))


def apply_input_fault(audio, input_fault):
    """Return a copy of `audio` with one of the `INPUT_FAULTS`."""
    audio = audio.copy()
    match input_fault:
        case "silence":
            audio[:] = 0
        case "muted_segment":
            audio[RATE : 3 * RATE] = 0
        case "dead_channel":
            audio[RATE:, 1] = 0
        case "duplicate_channel":
            audio[RATE:, 1] = audio[RATE:, 0]
        case "source_jump":
            audio = np.vstack([audio[: 2 * RATE], -audio[2 * RATE :, ::-1]])
        case "three_samples":
            audio = audio[5000:5003]
    return audio


def compute_short_time_energy(audio):
    return np.convolve(np.square(audio).sum(axis=1), np.ones(1024))


@OFFLINE_AND_ONLINE
@pytest.mark.parametrize("input_fault", INPUT_FAULTS)
def test_dereverberate_returns_finite_output_at_the_input_level_for_degenerate_input(scene, stream, input_fault):
    audio = apply_input_fault(scene[0][: 4 * RATE], input_fault)
    output = api.dereverberate(audio, rate=RATE, stream=stream)
    assert output.shape == audio.shape
    assert np.isfinite(output).all()
    assert compute_short_time_energy(output).max() <= 1.2 * compute_short_time_energy(audio).max()
    # The last second follows every fault, so an output that a fault silences permanently fails too.
    assert np.square(output[-RATE:]).sum() >= 0.1 * np.square(audio[-RATE:]).sum()
