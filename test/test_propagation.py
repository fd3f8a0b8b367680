"""The propagation models against known answers, and the tracker on a head, near a wide array and with unequal gains."""

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_4,
    CIRCULAR_ARRAY_8,
    RATE,
    add_noise,
    compute_max_error_deg,
    get_azimuths_deg,
    get_source_ids,
    simulate_reverberant_speaker,
    simulate_speakers,
    split_randomly,
)

from bnp_audition import api
from bnp_audition.arrays.gain_equalizer import GainEqualizer
from bnp_audition.arrays.geometry import SPEED_OF_SOUND, MicrophoneArray
from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.arrays.propagation import (
    FREE_FIELD,
    compute_response,
    compute_sphere_response,
    fit_sphere,
    make_propagation_models,
)
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.simulation.free_field import make_circular_array, simulate_plane_wave
from bnp_audition.simulation.signals import load_speech, synthesize_machine_noise
from bnp_audition.utils.angles import make_unit_vector

LINEAR_ARRAY_8 = MicrophoneArray(np.outer(0.08 * np.arange(8) - 0.28, [0, 1, 0]))
FREQUENCIES = np.arange(200.0, 4000, 100)


def filter_signal(signal, get_responses):
    """Return `signal` at each microphone. `get_responses` maps frequencies to responses (microphones, bins)."""
    frequencies = np.maximum(np.fft.rfftfreq(len(signal), 1 / RATE), 20)
    return np.fft.irfft(np.fft.rfft(signal) * get_responses(frequencies), len(signal)).T


def compute_point_source_responses(array, position, frequencies):
    distances = np.linalg.norm(array.positions - position, axis=1)[:, None]
    center_distance = np.linalg.norm(position)
    delays_s = (distances - center_distance) / SPEED_OF_SOUND
    return center_distance / distances * np.exp(-2j * np.pi * frequencies * delays_s)


def compute_head_responses(array, azimuth_deg, frequencies):
    radius = np.linalg.norm(array.positions[0])
    incidence_deg = np.degrees(np.arccos(array.positions @ make_unit_vector(azimuth_deg, 0) / radius))
    responses = compute_sphere_response(2 * np.pi * frequencies * radius / SPEED_OF_SOUND)
    return responses[np.round(incidence_deg).astype(int)]


def evaluate_model(models, direction, curvature, model_index=FREE_FIELD):
    microphone_count = len(models.positions_s)
    response, gradients = np.empty((2, microphone_count, len(FREQUENCIES)), np.float32), np.empty((microphone_count, 4))
    compute_response(models, model_index, direction, curvature, response, gradients)
    return response[0] + 1j * response[1], gradients


def test_sphere_response_has_the_known_low_and_high_frequency_limits():
    low, high = compute_sphere_response(np.array([0.05, 40.0])).T
    cosines = np.cos(np.linspace(0, np.pi, len(low)))
    np.testing.assert_allclose(low, np.exp(1.5j * 0.05 * cosines), atol=3e-3)  # 1.5 times the free-field delay
    assert abs(high[0]) == pytest.approx(2, abs=0.02)  # the pressure doubles on the facing side
    assert abs(high[160]) < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_free_field_response_and_gradients_equal_those_of_a_point_source(seed):
    rng = np.random.default_rng(seed)
    positions = rng.uniform(-0.15, 0.15, (5, 3))
    array = MicrophoneArray(positions - positions.mean(axis=0))
    models = make_propagation_models(array, FREQUENCIES)
    direction, range_m = make_unit_vector(*rng.uniform(-80, 80, 2)), rng.uniform(0.4, 2)
    curvature, step = SPEED_OF_SOUND / range_m, 1e-2

    response, gradients = evaluate_model(models, direction, curvature)

    expected = compute_point_source_responses(array, range_m * direction, FREQUENCIES)
    np.testing.assert_allclose(response, expected, atol=1e-4)
    perturbations = [(direction + 0.1 * step * axis, curvature, 0.1 * step) for axis in np.eye(3)]
    for column, (*arguments, step_size) in enumerate([*perturbations, (direction, curvature + 100 * step, 100 * step)]):
        phase_change = np.angle(evaluate_model(models, *arguments)[0] / response)[:, -1]
        expected_gradient = phase_change / (2 * np.pi * FREQUENCIES[-1] * step_size)
        np.testing.assert_allclose(gradients[:, column], expected_gradient, atol=0.02 * abs(expected_gradient).max())


def test_sphere_is_fitted_only_to_a_head_sized_array():
    center, radius_m = fit_sphere(CIRCULAR_ARRAY_8.positions + np.array([0.3, -0.1, 1]))
    np.testing.assert_allclose([*center, radius_m], [0.3, -0.1, 1, 0.1], atol=1e-9)
    assert fit_sphere(CIRCULAR_ARRAY_4.positions) is None
    assert fit_sphere(LINEAR_ARRAY_8.positions) is None


@pytest.mark.parametrize(("microphone_count", "azimuths_deg"), [(2, [35]), (4, [25, -110])])
def test_speakers_are_located_by_microphones_on_a_head(microphone_count, azimuths_deg):
    positions = make_circular_array(microphone_count, 0.09).positions
    array = MicrophoneArray(positions[:, [1, 0, 2]])
    images = [
        filter_signal(load_speech(index, 4, RATE), lambda f, a=azimuth_deg: compute_head_responses(array, a, f))
        for index, azimuth_deg in enumerate(azimuths_deg)
    ]
    sources = api.locate(add_noise(sum(images), array), array, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), azimuths_deg) < 2


@pytest.mark.parametrize("range_m", [0.5, 1.0])
def test_speaker_near_a_wide_linear_array_is_one_source(range_m):
    position = range_m * make_unit_vector(20, 0)
    image = filter_signal(
        load_speech(0, 4, RATE), lambda f: compute_point_source_responses(LINEAR_ARRAY_8, position, f)
    )
    sources = api.locate(add_noise(image, LINEAR_ARRAY_8), LINEAR_ARRAY_8, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [20]) < 1


@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8], ids=len)
@pytest.mark.parametrize("gain_db", [-20, -12, 12])
def test_microphone_with_another_gain_creates_no_false_source(array, gain_db):
    audio, _ = simulate_speakers(array, [40, -100])
    audio[:, 1] *= 10 ** (gain_db / 20)
    updates = api.track(audio, array, rate=RATE).steps
    assert len(get_source_ids(updates)) == 2
    assert compute_max_error_deg(get_azimuths_deg(updates[-1].sources), [40, -100]) < 3


def test_noise_profile_applies_to_a_microphone_with_another_gain():
    gains = np.array([1, 0.2, 1, 1, 1, 1, 1, 1], np.float32)
    fan = simulate_plane_wave(synthesize_machine_noise(8, RATE, np.random.default_rng(0)), CIRCULAR_ARRAY_8, RATE, 170)
    speech = simulate_plane_wave(load_speech(0, 4, RATE), CIRCULAR_ARRAY_8, RATE, 40)
    profile = NoiseProfile.from_blocks([gains * add_noise(fan[: 4 * RATE], CIRCULAR_ARRAY_8)], RATE, 8)
    audio = gains * add_noise(2 * fan[4 * RATE :] + speech, CIRCULAR_ARRAY_8)
    sources = api.locate(audio, CIRCULAR_ARRAY_8, rate=RATE, robot=api.Robot(noise=profile)).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [40]) < 2


def test_equalizer_corrects_only_large_differences_and_ignores_the_block_size():
    framing = Framing.from_seconds(RATE, 0.032, 0.016)
    audio = simulate_speakers(CIRCULAR_ARRAY_4, [40])[0] * np.array([1, 0.1, 1, 0.85], np.float32)
    spectra = StreamingStft(framing, 4).process(audio)
    outputs = []
    for blocks in ([spectra], split_randomly(spectra)):
        equalizer = GainEqualizer(framing, 4)
        blocks = [block.transpose(2, 0, 1).copy() for block in blocks]
        for block in blocks:
            equalizer.process(block)
        outputs.append(np.concatenate(blocks, axis=1))
    np.testing.assert_array_equal(*outputs)
    np.testing.assert_allclose(equalizer.scales, [1, 10, 1, 1], rtol=0.05)


@pytest.mark.parametrize("range_m", [0.4, 0.6])
def test_near_speaker_is_not_mistaken_for_swapped_channels(range_m):
    position = range_m * make_unit_vector(-3, 0)
    image = filter_signal(
        load_speech(0, 8, RATE), lambda f: compute_point_source_responses(LINEAR_ARRAY_8, position, f)
    )
    audio = add_noise(image, LINEAR_ARRAY_8)
    assert not api.check(audio, LINEAR_ARRAY_8, rate=RATE).faults
    faults = api.check(audio[:, [0, 1, 2, 7, 4, 5, 6, 3]], LINEAR_ARRAY_8, rate=RATE).faults
    assert {fault.kind for fault in faults} == {"out of order"}


@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8], ids=len)
@pytest.mark.parametrize("gain_db", [-20, 12])
def test_gain_of_one_microphone_does_not_change_the_result_in_a_room(array, gain_db):
    audio, _ = simulate_reverberant_speaker(array, 40, 0.5, 6)
    (expected,) = api.track(audio, array, rate=RATE).steps[-1].sources
    audio[:, 1] *= 10 ** (gain_db / 20)
    (source,) = api.track(audio, array, rate=RATE).steps[-1].sources
    assert source.azimuth_deg == pytest.approx(expected.azimuth_deg, abs=1)
    assert source.level_db == pytest.approx(expected.level_db, abs=1)
