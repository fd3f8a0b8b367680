"""Compatibility with the files that earlier releases wrote.

Version 0.1.0 wrote the files in data/0.1.0 from simulated recordings of one array, so do not regenerate them:
array.yaml by `calibrate`, model.yaml by `train`, and noise.json by `learn_noise` from white noise at 150°.
"""

from pathlib import Path

import numpy as np
import pytest
from scenes import RATE, add_noise, compute_max_error_deg, get_active_sources, get_azimuths_deg, simulate_speakers

from bnp_audition import api
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import load_speech
from bnp_audition.utils.angles import make_unit_vectors

DATA_DIRECTORY = Path(__file__).parent / "data" / "0.1.0"
ARRAY_PATH = DATA_DIRECTORY / "array.yaml"
MODEL_PATH = DATA_DIRECTORY / "model.yaml"
NOISE_PROFILE_PATH = DATA_DIRECTORY / "noise.json"
TRUE_ARRAY = api.MicrophoneArray(0.05 * make_unit_vectors([30, -90, 150]))
NOISE_AZIMUTH_DEG = 150


def get_probabilities(updates):
    return [source.probability for update in updates for source in update.sources]


def test_released_array_file_loads_and_locates_speaker():
    array = api.load_array(ARRAY_PATH)
    np.testing.assert_array_equal(array.positions, [[0.0433, 0.025, 0], [0, -0.05, 0], [-0.0433, 0.025, 0]])
    assert (array.name, array.sample_rate) == ("Triangle", 16_000)
    assert (array.channels, array.device_channels, array.playback_channel) == ((1, 2, 3), 5, 4)
    assert api.array_to_yaml(array) == ARRAY_PATH.read_text()

    device_audio = np.pad(simulate_speakers(TRUE_ARRAY, [-40], duration_s=2)[0], ((0, 0), (1, 1)))
    assert get_azimuths_deg(api.locate(device_audio, array, rate=RATE).sources) == pytest.approx([-40], abs=2)


def test_released_model_loads_and_tracks_speaker():
    model = api.load_model(MODEL_PATH)
    assert "mean_db: [4.500566926210235, 14.573508764034468]" in model.to_yaml()
    assert model.to_yaml() == MODEL_PATH.read_text()

    audio = simulate_speakers(TRUE_ARRAY, [-40], duration_s=3)[0]
    updates = api.track(audio, ARRAY_PATH, rate=RATE, method="music", model=model).steps
    errors_deg = [compute_max_error_deg(get_azimuths_deg(sources), [-40]) for sources in get_active_sources(updates)]
    assert np.median(errors_deg) < 3
    default_updates = api.track(audio, ARRAY_PATH, rate=RATE, method="music").steps
    assert get_probabilities(updates) != get_probabilities(default_updates)


def test_released_noise_profile_loads_and_suppresses_source_in_noise_direction():
    profile = api.load_noise_profile(NOISE_PROFILE_PATH)
    assert profile.covariances.shape == (255, 3, 3)
    assert profile.frequencies[31] == 1000
    np.testing.assert_allclose(profile.covariances[31, 0], [0.3295579, 0.3303152 + 0.0027441j, 0.064517 - 0.3212787j])
    assert profile.to_json() == NOISE_PROFILE_PATH.read_text()

    speech = simulate_plane_wave(load_speech(0, 3, RATE), TRUE_ARRAY, RATE, -40)
    interference = simulate_plane_wave(load_speech(1, 3, RATE), TRUE_ARRAY, RATE, NOISE_AZIMUTH_DEG)
    audio = add_noise(speech + interference, TRUE_ARRAY)
    without_profile = api.locate(audio, ARRAY_PATH, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(without_profile), [-40, NOISE_AZIMUTH_DEG]) < 3
    with_profile = api.locate(audio, ARRAY_PATH, rate=RATE, robot=api.Robot(noise=profile)).sources
    assert compute_max_error_deg(get_azimuths_deg(with_profile), [-40]) < 3
