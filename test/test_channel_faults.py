"""Detection and exclusion of faulty channels, correction of shifted channels, and calibration."""

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_4,
    CIRCULAR_ARRAY_8,
    RATE,
    RECORDING_GAIN,
    add_noise,
    compute_max_error_deg,
    compute_snr_db,
    get_active_sources,
    get_azimuths_deg,
    simulate_reverberant_speaker,
    simulate_speakers,
)
from scipy.spatial.transform import Rotation

from bnp_audition import api
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import load_speech

SCENE_AZIMUTHS_DEG = [25, -110]


def inject_fault(audio, fault_type, microphone):
    """Return a copy of `audio` with a fault of `fault_type` in the channel `microphone`."""
    noise = np.random.default_rng(1).standard_normal(len(audio))
    faulty_audio = audio.copy()
    faulty_audio[:, microphone] = {
        "dead": 0.01 + 1e-5 * noise,
        "clipped": (20 * audio[:, microphone]).clip(-0.3, 0.3),
        "duplicated": audio[:, (microphone + 3) % audio.shape[1]],
        "noisy": audio[:, microphone] + 0.1 * noise,
    }[fault_type]
    return faulty_audio


def estimate_azimuths_deg(audio, array):
    return get_azimuths_deg(api.locate(audio, array, rate=RATE).sources)


@pytest.fixture(scope="module", params=[CIRCULAR_ARRAY_8, CIRCULAR_ARRAY_4], ids=["8-microphones", "4-microphones"])
def scene(request):
    """Return an array, and its recording of speakers at `SCENE_AZIMUTHS_DEG`."""
    return request.param, simulate_speakers(request.param, SCENE_AZIMUTHS_DEG, duration_s=5)[0]


@pytest.mark.parametrize("fault_type", ["dead", "clipped", "duplicated", "noisy"])
@pytest.mark.parametrize("microphone", [0, 3])
def test_faulty_microphone_is_reported_and_excluded(scene, fault_type, microphone, caplog):
    array, valid_audio = scene
    audio = inject_fault(valid_audio, fault_type, microphone)
    faults = api.check(audio, array, rate=RATE).faults
    assert [(fault.microphone, fault.kind) for fault in faults] == [(microphone, fault_type)]
    assert compute_max_error_deg(estimate_azimuths_deg(audio, array), SCENE_AZIMUTHS_DEG) < 3
    assert f"Microphone {microphone} (counting from 0) is {fault_type}" in caplog.text
    assert "It is excluded." in caplog.text


@pytest.mark.parametrize("method", ["auto", "music"])
def test_tracker_excludes_microphone_only_while_it_is_faulty(method):
    audio = simulate_speakers(CIRCULAR_ARRAY_8, [25], duration_s=8)[0]
    audio[2 * RATE : 5 * RATE] = inject_fault(audio, "noisy", 2)[2 * RATE : 5 * RATE]
    updates = api.track(audio, CIRCULAR_ARRAY_8, rate=RATE, method=method).steps
    assert {update.excluded_microphones for update in updates if 3.7 < update.sample / RATE < 5} == {(2,)}
    assert updates[-1].excluded_microphones == ()
    active_sources = get_active_sources(updates, start_s=4, end_s=5)
    errors_deg = np.array([compute_max_error_deg(get_azimuths_deg(sources), [25]) for sources in active_sources])
    assert np.mean(errors_deg < 3) > 0.8


def test_online_separation_uses_next_reference_microphone_if_first_is_dead():
    image = simulate_plane_wave(load_speech(0, 5, RATE), CIRCULAR_ARRAY_8, RATE, 25)
    audio = inject_fault(add_noise(image, CIRCULAR_ARRAY_8), "dead", 0)
    (source,) = api.separate(audio, CIRCULAR_ARRAY_8, rate=RATE, stream=True).sources
    assert compute_snr_db(source.audio[RATE:], RECORDING_GAIN * image[RATE:, 1]) > 10


@pytest.mark.parametrize(
    ("array", "permutation"),
    [(CIRCULAR_ARRAY_8, [0, 1, 5, 3, 4, 2, 6, 7]), (CIRCULAR_ARRAY_4, [0, 2, 1, 3])],
    ids=["8-microphones", "4-microphones"],
)
def test_check_detects_swapped_channels(array, permutation):
    audio = simulate_reverberant_speaker(array, 20, 0.3, 6)[0]
    assert api.check(audio, array, rate=RATE) == api.Checkup(faults=(), unusable=None, order_tested=True)
    faults = api.check(audio[:, permutation], array, rate=RATE).faults
    assert {fault.kind for fault in faults} == {"out of order"}
    if len(array) == 8:
        assert [fault.microphone for fault in faults] == [2, 5]
        assert compute_max_error_deg(estimate_azimuths_deg(audio[:, permutation], array), [20]) < 3


def test_check_reports_no_fault_for_quantized_mismatched_or_noiseless_audio(scene):
    array, audio = scene
    coarsely_quantized = np.rint(audio * 60)
    mismatched_with_offset = audio * np.linspace(0.5, 2, len(array)) + 0.3
    noiseless = simulate_plane_wave(load_speech(0, 3, RATE), array, RATE, 0)
    for valid_audio in (coarsely_quantized, mismatched_with_offset, noiseless):
        assert not api.check(valid_audio, array, rate=RATE).faults


def test_clipping_on_every_channel_is_reported_and_sources_are_still_located(scene):
    array, valid_audio = scene
    audio = (8 * valid_audio).clip(-0.5, 0.5)
    assert {fault.kind for fault in api.check(audio, array, rate=RATE).faults} == {"clipped"}
    assert compute_max_error_deg(estimate_azimuths_deg(audio, array), SCENE_AZIMUTHS_DEG) < 3


@pytest.mark.parametrize("shift", [0, 2, 5])
def test_cyclic_channel_shift_is_corrected(shift):
    array = api.load_array("respeaker_6mic_hat")
    device_audio = np.pad(simulate_speakers(array, [75], duration_s=3)[0], ((0, 0), (0, 2)))
    assert estimate_azimuths_deg(np.roll(device_audio, shift, axis=1), array) == pytest.approx([75], abs=2)


@pytest.mark.parametrize("handedness", [1, -1])
@pytest.mark.parametrize(
    ("nominal_array", "yaw_deg"),
    [(CIRCULAR_ARRAY_4, 133), (api.load_array("playstation_eye"), 0)],
    ids=["circular", "linear"],
)
def test_calibrate_estimates_rotation_and_reflection(nominal_array, yaw_deg, handedness, tmp_path):
    rotation = Rotation.from_euler("z", yaw_deg, degrees=True)
    true_array = MicrophoneArray(rotation.apply(nominal_array.positions * [1, handedness, 1]))
    front, left, test_audio = (simulate_speakers(true_array, [azimuth], duration_s=2)[0] for azimuth in (0, 82, -40))
    path = tmp_path / "array.yaml"
    path.write_text(api.array_to_yaml(api.calibrate(front, left, nominal_array, rate=RATE).array))
    assert estimate_azimuths_deg(test_audio, path) == pytest.approx([-40], abs=3)
    with pytest.raises(api.InputError, match="not about 90°"):
        api.calibrate(front, front, nominal_array, rate=RATE)
