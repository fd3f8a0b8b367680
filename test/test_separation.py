"""The default separator, offline and online, through the public API."""

import numpy as np
import pytest
import soxr
from scenes import (
    CIRCULAR_ARRAY_4,
    CIRCULAR_ARRAY_8,
    RATE,
    add_noise,
    compute_max_error_deg,
    compute_snr_db,
    get_azimuths_deg,
    simulate_speakers,
    split_randomly,
)

from bnp_audition import api
from bnp_audition.dsp.resampling import LowLatencyResampler
from bnp_audition.messages.timing import get_block_size, get_update_period_s
from bnp_audition.simulation.free_field import make_stereo_array, simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech, synthesize_machine_noise

OFFLINE_AND_ONLINE = pytest.mark.parametrize("stream", [False, True], ids=["offline", "online"])


def compute_min_snr_db(sources, references):
    """Return the lowest SNR over `references`, where each is matched with its best estimate in `sources`."""
    return min(max(compute_snr_db(source.audio, reference) for source in sources) for reference in references)


def separate_online(blocks, array, rate=RATE):
    """Yield each output chunk with the number of input samples that had been processed when it was returned."""
    tracker = api.make_tracker(array, rate, period_s=get_update_period_s(rate))
    separator = api.make_separator(array, rate)
    input_sample_count = 0
    for block in blocks:
        input_sample_count += len(block)
        for chunk in separator.process(block, tracker.process(block)):
            yield chunk, input_sample_count


def split_into_default_blocks(audio, rate=RATE):
    return np.split(audio, range(0, len(audio), get_block_size(rate)))


def concatenate_by_source_id(outputs):
    samples_by_id = {}
    for chunk, _ in outputs:
        samples_by_id.setdefault(chunk.source.id, []).append(chunk.samples)
    return {source_id: np.concatenate(samples) for source_id, samples in samples_by_id.items()}


@pytest.fixture(scope="module")
def three_speaker_scene():
    return simulate_speakers(CIRCULAR_ARRAY_8, [30, -60, 160], duration_s=5)


@pytest.mark.parametrize(("stream", "min_snr_db"), [(False, 10), (True, 7)])
@pytest.mark.parametrize("gain", [1e-3, 1e3])
def test_separate_returns_each_source_image_at_the_first_microphone(three_speaker_scene, stream, min_snr_db, gain):
    mixture, references = three_speaker_scene
    sources = api.separate(gain * mixture, CIRCULAR_ARRAY_8, rate=RATE, stream=stream).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [30, -60, 160]) < 2
    assert compute_min_snr_db(sources, gain * np.array(references)) > min_snr_db


@OFFLINE_AND_ONLINE
def test_separate_preserves_length_and_alignment_at_44100_hz(three_speaker_scene, stream):
    mixture, references = three_speaker_scene
    sources = api.separate(soxr.resample(mixture, RATE, 44_100), CIRCULAR_ARRAY_8, rate=44_100, stream=stream).sources
    assert compute_min_snr_db(sources, [soxr.resample(reference, RATE, 44_100) for reference in references]) > 7


def test_separate_handles_more_sources_than_microphones():
    array = make_stereo_array(0.1)
    mixture, references = simulate_speakers(array, [-50, 0, 45], duration_s=5)
    assert compute_min_snr_db(api.separate(mixture, array, rate=RATE).sources, references) > 4


@OFFLINE_AND_ONLINE
def test_separate_handles_crossing_speakers_without_ranges(stream):
    mixture, references = simulate_speakers(
        CIRCULAR_ARRAY_8, [np.linspace(-60, 60, 30), np.linspace(60, -60, 30)], duration_s=10
    )
    sources = api.separate(mixture, CIRCULAR_ARRAY_8, rate=RATE, stream=stream).sources
    assert len(sources) == 2
    assert compute_min_snr_db(sources, references) > 4


def test_separate_keeps_one_source_across_a_long_pause_and_ignores_wheel_noise():
    speaker = simulate_plane_wave(
        gate_signal(load_speech(0, 32, RATE), RATE, (0, 3), (28, 32)), CIRCULAR_ARRAY_4, RATE, 60
    )
    machine_noise = synthesize_machine_noise(32, RATE, np.random.default_rng(0))
    wheel_noise = 0.3 * simulate_plane_wave(machine_noise, CIRCULAR_ARRAY_4, RATE, 180, -80)
    (source,) = api.separate(add_noise(speaker + wheel_noise, CIRCULAR_ARRAY_4), CIRCULAR_ARRAY_4, rate=RATE).sources
    assert compute_snr_db(source.audio, 0.03 * speaker[:, 0]) > 7


@OFFLINE_AND_ONLINE
@pytest.mark.parametrize("sample_count", [1, 700, 2 * RATE])
def test_separate_returns_no_source_for_digital_silence(stream, sample_count):
    assert not api.separate(np.zeros((sample_count, 4)), CIRCULAR_ARRAY_4, rate=RATE, stream=stream).sources


def test_online_output_is_causal_and_independent_of_block_size(three_speaker_scene):
    mixture, _ = three_speaker_scene
    complete = concatenate_by_source_id(separate_online(split_into_default_blocks(mixture), CIRCULAR_ARRAY_8))
    truncated = concatenate_by_source_id(separate_online(split_randomly(mixture[:40_123]), CIRCULAR_ARRAY_8))
    assert len(truncated) == 3
    for source_id, samples in truncated.items():
        np.testing.assert_allclose(samples, complete[source_id][: len(samples)], atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100, 48_000])
def test_online_utterances_are_complete_contiguous_and_within_the_latency_limit(rate):
    speech = gate_signal(load_speech(1, 8, rate), rate, (1, 3), (6, 8))
    audio = add_noise(simulate_plane_wave(speech, CIRCULAR_ARRAY_4, rate, 100), CIRCULAR_ARRAY_4, rate)
    outputs = list(separate_online(split_into_default_blocks(audio, rate), CIRCULAR_ARRAY_4, rate))
    assert {(chunk.source.id, chunk.utterance) for chunk, _ in outputs} == {(1, 0), (1, 1)}

    chunks = [chunk for chunk, _ in outputs if chunk.utterance == 0]
    latencies_s = [count / rate - chunk.first_sample / RATE for chunk, count in outputs if chunk.utterance == 0]
    assert chunks[0].first_sample / RATE < np.argmax(abs(speech) > 0.1) / rate
    assert latencies_s[0] <= 0.55
    assert max(latencies_s[1:]) <= 0.13
    assert [chunk.end_of_utterance for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert np.diff([chunk.first_sample for chunk in chunks]).tolist() == [len(chunk.samples) for chunk in chunks[:-1]]


@pytest.mark.parametrize("options", [{}, {"method": "cascade", "settings": api.WindowSettings(window_s=1, sweeps=2)}])
def test_skipping_audio_ends_utterances_and_preserves_alignment(options):
    mixture, (reference,) = simulate_speakers(CIRCULAR_ARRAY_4, [70], duration_s=5)
    separator = api.make_separator(CIRCULAR_ARRAY_4, RATE, **options)
    separator.add_input(mixture, api.track(mixture, CIRCULAR_ARRAY_4, rate=RATE).steps)
    chunks = []
    while separator.count_ready_segments():
        chunks += separator.skip_segment() if 2 < separator.backlog_s <= 3 else separator.process_segment()
    second_utterance = [chunk for chunk in chunks + separator.flush() if chunk.utterance == 1]
    assert sum(chunk.end_of_utterance for chunk in chunks) == 1
    samples = np.concatenate([chunk.samples for chunk in second_utterance])
    assert compute_snr_db(samples, reference[second_utterance[0].first_sample :]) > 4


@pytest.mark.parametrize("rate", [8000, 11_025, 44_101, 48_000])
def test_low_latency_resampler_reproduces_a_tone_for_any_block_size(rate):
    resampler = LowLatencyResampler(rate, RATE, 1)
    tone = np.sin(2 * np.pi * 2500 * np.arange(rate) / rate)[:, None]
    resampled = np.concatenate([*map(resampler.process, split_randomly(tone)), resampler.flush()])[:, 0]
    expected = np.sin(2 * np.pi * 2500 * np.arange(RATE) / RATE)
    assert len(resampled) == RATE
    assert compute_snr_db(resampled[100:-100], expected[100:-100]) > 55
