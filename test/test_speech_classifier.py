"""The speech classifier: as a stage, and within the tracker on recorded speech that it was not trained on."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scenes import CIRCULAR_ARRAY_8, RATE, add_noise
from scipy.signal import butter, fftconvolve, sosfilt

from bnp_audition import api
from bnp_audition.dsp.records import make_records
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.rooms import Room
from bnp_audition.simulation.signals import load_speech, normalize_power, synthesize_music
from bnp_audition.voice_activity.speech_classifier import LAG_UPDATE_COUNT, SpeechClassifier, TrackActivity

RECORDINGS_DIRECTORY = Path("/usr/share/pocketsphinx/test/data")  # the Debian package pocketsphinx-testdata
BIN_COUNT = 236
UPDATE_INTERVAL_S = 0.032
UPDATE_COUNT = 150


def load_recorded_speech(pattern):
    """Return the concatenated 16 kHz recordings that match `pattern`, repeated or cut to 8 s, with unit power."""
    paths = sorted(RECORDINGS_DIRECTORY.glob(pattern))
    if not paths:
        message = f"No {pattern} in {RECORDINGS_DIRECTORY}; run `apt-get install pocketsphinx-testdata`."
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    raw_format = {"samplerate": RATE, "channels": 1, "subtype": "PCM_16", "endian": "LITTLE"}
    clips = [soundfile.read(path, **(raw_format if path.suffix == ".raw" else {}))[0] for path in paths]
    return normalize_power(np.resize(np.concatenate([clip - clip.mean() for clip in clips]), 8 * RATE))


def classify_speech_and_music(speech):
    """Return the speech probabilities of simultaneous `speech` and music, about 1 s before their end at 8 s."""
    music = synthesize_music(8, RATE, np.random.default_rng(3))
    images = simulate_plane_wave(speech, CIRCULAR_ARRAY_8, RATE, 50) + simulate_plane_wave(
        music, CIRCULAR_ARRAY_8, RATE, -70
    )
    sources = api.track(add_noise(images, CIRCULAR_ARRAY_8), CIRCULAR_ARRAY_8, rate=RATE).steps[-30].sources
    music_source, speech_source = sorted(sources, key=lambda source: source.azimuth_deg)
    return speech_source.speech_probability, music_source.speech_probability


def make_activities(slot=0, serial_number=1, silent_s=0.0):
    activities = make_records(TrackActivity, UPDATE_COUNT)
    activities["slot"] = slot
    activities["serial_number"] = serial_number
    activities["silent_s"] = silent_s
    activities["active_s"] = UPDATE_INTERVAL_S * np.arange(1, UPDATE_COUNT + 1)
    return activities


def make_modulated_spectra():
    """Return spectra whose level and fine structure change at every update."""
    rng = np.random.default_rng(0)
    levels = np.exp(2 * rng.standard_normal((UPDATE_COUNT, 1)))
    return (levels * rng.exponential(size=(UPDATE_COUNT, BIN_COUNT))).astype(np.float32)


def make_sustained_spectra():
    """Return a constant harmonic spectrum at every update."""
    return np.tile(np.where(np.arange(BIN_COUNT) % 7, 0.01, 1).astype(np.float32), (UPDATE_COUNT, 1))


def make_classifier():
    return SpeechClassifier(3, BIN_COUNT, UPDATE_INTERVAL_S)


@pytest.mark.parametrize("pattern", ["librivox/*.wav", "cards/*.wav", "*.raw"])
def test_recorded_human_speech_is_distinguished_from_music(pattern):
    speech_probability, music_probability = classify_speech_and_music(load_recorded_speech(pattern))
    assert music_probability < 0.3
    assert speech_probability > 0.7


def test_synthetic_training_voice_is_distinguished_from_music():
    speech_probability, music_probability = classify_speech_and_music(load_speech(2, 8, RATE))
    assert music_probability < 0.3
    assert speech_probability > 0.7


@pytest.mark.parametrize(("order", "cutoff_hz"), [(4, 150), (6, 200), (2, 500)])
def test_steady_low_pass_noise_in_a_room_is_not_speech(order, cutoff_hz):
    pytest.importorskip("pyroomacoustics", reason="room simulation requires `pip install pyroomacoustics`")
    noise = sosfilt(butter(order, cutoff_hz, fs=RATE, output="sos"), np.random.default_rng(1).standard_normal(6 * RATE))
    center = np.array([3.1, 2.6, 1.2])
    responses = Room(0.4).compute_impulse_responses(np.array([4.1, 3.6, 1.3]), center + CIRCULAR_ARRAY_8.positions, 25)
    audio = add_noise(fftconvolve(normalize_power(noise)[:, None], responses, axes=0), CIRCULAR_ARRAY_8, snr_db=80)
    updates = api.track(audio[: len(noise)], CIRCULAR_ARRAY_8, rate=RATE).steps
    probabilities = [source.speech_probability for update in updates[-100:] for source in update.sources]
    assert len(probabilities) >= 100
    assert max(probabilities) < 0.3


def test_probability_starts_at_one_half_and_separates_modulated_from_sustained_spectra():
    modulated = make_classifier().process(make_activities(), make_modulated_spectra())
    sustained = make_classifier().process(make_activities(), make_sustained_spectra())
    np.testing.assert_array_equal(modulated[:LAG_UPDATE_COUNT], 0.5)
    assert modulated[LAG_UPDATE_COUNT] != 0.5
    assert modulated[-1] > 0.9
    assert sustained[-1] < 0.1


def test_interleaved_tracks_are_independent_of_each_other_and_of_block_size():
    activities = [make_activities(slot=2, serial_number=1), make_activities(slot=0, serial_number=2)]
    spectra = [make_modulated_spectra(), make_sustained_spectra()]
    expected = np.column_stack([make_classifier().process(*track) for track in zip(activities, spectra, strict=True)])
    interleaved_activities = make_records(TrackActivity, 2 * UPDATE_COUNT)
    interleaved_activities[0::2], interleaved_activities[1::2] = activities
    interleaved_spectra = np.stack(spectra, axis=1).reshape(-1, BIN_COUNT)
    classifier = make_classifier()
    cuts = [2, 2, 8, 100]
    blocks = zip(np.split(interleaved_activities, cuts), np.split(interleaved_spectra, cuts), strict=True)
    probabilities = np.concatenate([*(classifier.process(*block) for block in blocks), classifier.flush()])
    np.testing.assert_array_equal(probabilities, expected.ravel())


def test_new_track_in_a_reused_slot_starts_without_history():
    classifier = make_classifier()
    classifier.process(make_activities(serial_number=1), make_sustained_spectra())
    probabilities = classifier.process(make_activities(serial_number=2), make_modulated_spectra())
    np.testing.assert_array_equal(probabilities, make_classifier().process(make_activities(), make_modulated_spectra()))


@pytest.mark.parametrize(("silent_s", "gain"), [(0.3, 1), (0.0, 0)], ids=["pause", "zero spectrum"])
def test_probability_is_constant_while_the_track_is_silent(silent_s, gain):
    classifier = make_classifier()
    expected = classifier.process(make_activities(), make_modulated_spectra())[-1]
    probabilities = classifier.process(make_activities(silent_s=silent_s), gain * make_sustained_spectra())
    np.testing.assert_array_equal(probabilities, expected)
