"""Learning an array from one rotation in place, and the refusal of recordings that do not support it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import soundfile
from bag_files import write_bag
from scenes import CIRCULAR_ARRAY_4, RATE, add_noise, compute_max_error_deg, compute_snr_db, get_azimuths_deg
from scipy.spatial.transform import Rotation

from bnp_audition import api
from bnp_audition.simulation.free_field import DelayLine, make_stereo_array
from bnp_audition.simulation.rooms import Room
from bnp_audition.simulation.signals import load_speech
from bnp_audition.utils.angles import make_unit_vectors

DURATION_S = 20
TIMES_S = np.linspace(0, DURATION_S, 20 * DURATION_S + 1)
HEAD = api.MicrophoneArray(0.08 * make_unit_vectors([20, 115, 170, 280]))
SOLID_HEAD = api.MicrophoneArray(0.07 * make_unit_vectors([0, 90, 180, 270, 45], [-20, 30, -30, 20, 70]))
EARS = make_stereo_array(0.17)
# Waypoints of the yaw: times in seconds, and angles in degrees.
FULL_CIRCLE = ((0, 2, 19, 20), (0, 0, 360, 360))
UNEVEN_CLOCKWISE = ((0, 2, 6, 9, 20), (0, 0, -130, -130, -360))
BACK_AND_FORTH = ((0, 2, 6, 15, 20), (0, 0, 90, -90, 0))


def simulate_body(array, signal, azimuth_deg, elevation_deg=0.0):
    """Return the signals on a spherical body, with Woodworth's delays, a shadow, and unequal gains."""
    directions = make_unit_vectors(azimuth_deg, elevation_deg).reshape(-1, 3)
    radius_m = np.linalg.norm(array.positions[0])
    delay_line = DelayLine(signal, RATE)
    channels = []
    for index, cosines in enumerate((array.positions @ directions.T / radius_m).clip(-1, 1)):
        paths_m = -radius_m * np.where(cosines > 0, cosines, np.arcsin(cosines))
        gains = delay_line.interpolate_to_samples(np.exp(0.5 * cosines)) * (1.3 if index % 2 else 0.8)
        channels.append(gains * delay_line.apply_delay(paths_m / array.speed_of_sound))
    return np.column_stack(channels)


def make_poses(waypoints=FULL_CIRCLE):
    return np.column_stack([TIMES_S, 0 * TIMES_S, 0 * TIMES_S, np.interp(TIMES_S, *waypoints)])


@cache
def simulate_rotation(array=HEAD, waypoints=FULL_CIRCLE, speaker_index=0, azimuth_deg=0, elevation_deg=0):
    """Return the noise-free signals of one stationary speaker, who is at `azimuth_deg` when the yaw is 0."""
    speech = load_speech(speaker_index, DURATION_S, RATE)
    return simulate_body(array, speech, azimuth_deg - make_poses(waypoints)[:, 3], elevation_deg)


def calibrate(audio, poses, true_array=HEAD, nominal_array=None):
    return api.calibrate_by_rotation(add_noise(audio, true_array), poses, nominal_array, rate=RATE)


def simulate_images(array, azimuths_deg, elevation_deg=0):
    return [
        simulate_body(array, load_speech(index + 1, 5, RATE), azimuth_deg, elevation_deg)
        for index, azimuth_deg in enumerate(azimuths_deg)
    ]


def measure_error_deg(learned_array, azimuths_deg, true_array=HEAD, elevation_deg=0):
    audio = add_noise(sum(simulate_images(true_array, azimuths_deg, elevation_deg)), true_array)
    return compute_max_error_deg(get_azimuths_deg(api.locate(audio, learned_array, rate=RATE).sources), azimuths_deg)


def make_mask(start_s, end_s):
    times_s = np.arange(DURATION_S * RATE)[:, None] / RATE
    return (start_s <= times_s) & (times_s < end_s)


@pytest.mark.parametrize(
    ("array", "waypoints", "azimuths_deg", "expected_coverage_deg"),
    [
        (HEAD, FULL_CIRCLE, [62, -141], 360),
        (HEAD, UNEVEN_CLOCKWISE, [-33, 164], 360),
        (HEAD, BACK_AND_FORTH, [-68, 41], 180),
        (EARS, BACK_AND_FORTH, [-68, 21], 180),
        (EARS, FULL_CIRCLE, [-68, 21], 360),
    ],
    ids=["full", "uneven", "partial", "partial-pair", "full-pair"],
)
def test_learned_array_locates_speakers(array, waypoints, azimuths_deg, expected_coverage_deg):
    poses = make_poses(waypoints)
    poses[:, 3] = (poses[:, 3] + 300) % 360 - 180  # a yaw that starts at 120° and wraps
    calibration = calibrate(simulate_rotation(array, waypoints), poses, array)
    assert measure_error_deg(calibration.array, azimuths_deg, array) < 1.5
    assert calibration.coverage_deg == pytest.approx(expected_coverage_deg, abs=15)
    assert bool(calibration.array.unverified) == (expected_coverage_deg < 360)
    assert (calibration.odometry_offset_s, calibration.odometry_scale) == (0, 1)


def test_learned_transfer_functions_equal_the_true_ones_at_any_gain():
    audio = add_noise(simulate_rotation(), HEAD)
    array, quiet_array = (api.calibrate_by_rotation(gain * audio, make_poses(), rate=RATE).array for gain in (1, 1e-4))
    measured = array.transfer_functions
    np.testing.assert_allclose(quiet_array.transfer_functions.corrections, measured.corrections, atol=0.02)
    frequencies = np.array([1000.0, 2000, 4000])
    for azimuth_deg in (-120, 5, 75):
        expected = np.fft.rfft(simulate_body(HEAD, np.eye(256)[128], azimuth_deg), axis=0)[[16, 32, 64]]
        direction = make_unit_vectors([azimuth_deg])
        plane_wave = np.exp(2j * np.pi * frequencies[:, None] * (direction @ array.positions.T) / array.speed_of_sound)
        learned = plane_wave * measured.get_nearest_corrections(frequencies, direction)[:, 0]
        cosines = abs((learned.conj() * expected).sum(axis=1)) / np.linalg.norm([learned, expected], axis=2).prod(
            axis=0
        )
        assert cosines.min() > 0.98


def test_command_writes_one_file_that_locate_track_and_separate_use(run_command, tmp_path):
    soundfile.write(tmp_path / "turn.wav", add_noise(simulate_rotation(), HEAD), RATE)
    np.savetxt(tmp_path / "turn.csv", make_poses(), "%.3f", ",", header="time,x,y,yaw_deg", comments="")
    path = tmp_path / "ears.yaml"
    result = run_command("calibrate", tmp_path / "turn.wav", "--odometry", tmp_path / "turn.csv", "-o", path)
    assert (result.exit_status, "4 microphones over 360°" in result.stderr) == (0, True)
    assert "\nversion: 2\n" in path.read_text()
    assert measure_error_deg(path, [100, -20], elevation_deg=15) < 3
    # Far above the speaker of the calibration, the model's error can add a weaker false source.
    elevated = api.locate(add_noise(sum(simulate_images(HEAD, [100, -20], 25)), HEAD), path, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(elevated[:2]), [100, -20]) < 3

    images = simulate_images(HEAD, [50, -100])
    audio = add_noise(sum(images), HEAD)
    tracked = api.track(audio, path, rate=RATE).steps[-20].sources
    assert compute_max_error_deg(get_azimuths_deg(tracked), [50, -100]) < 3
    separated = sorted(api.separate(audio, path, rate=RATE).sources, key=lambda source: -source.azimuth_deg)
    for source, image in zip(separated, images, strict=True):
        assert compute_snr_db(source.audio, 0.03 * image[:, 0]) > 10


def test_steady_fan_on_the_robot_does_not_prevent_calibration():
    fan = simulate_body(HEAD, 0.15 * np.random.default_rng(1).standard_normal(DURATION_S * RATE), 150)
    assert measure_error_deg(calibrate(simulate_rotation() + fan, make_poses()).array, [62, -141]) < 2


def test_bag_supplies_its_own_odometry(run_command, tmp_path):
    audio = add_noise(simulate_rotation(), HEAD)
    bag_path = write_bag(tmp_path / "turn", audio, get_yaw_deg=lambda time_s: np.interp(time_s, *FULL_CIRCLE))
    assert run_command("calibrate", bag_path, "-o", tmp_path / "ears.yaml").exit_status == 0
    assert measure_error_deg(tmp_path / "ears.yaml", [62, -141]) < 1.5


def test_array_learned_in_a_room_locates_speakers_at_other_distances_and_heights():
    pytest.importorskip("pyroomacoustics", reason="room simulation requires `pip install pyroomacoustics`")
    room, center, poses = Room(0.3), np.array([2.9, 2.4, 1.1]), make_poses()
    rotations = Rotation.from_euler("z", poses[::2, 3:], degrees=True).as_matrix()
    trajectory = center + HEAD.positions @ rotations.swapaxes(1, 2)
    audio = room.simulate_source(load_speech(0, DURATION_S, RATE), center + np.array([1.2, 0, 0.1]), trajectory)
    array = calibrate(audio, poses).array
    for azimuth_deg, elevation_deg, distance_m in ((70, 30, 0.7), (-160, 0, 2.2)):
        position = center + distance_m * make_unit_vectors(azimuth_deg, elevation_deg)
        audio = add_noise(room.simulate_source(load_speech(1, 4, RATE), position, center + HEAD.positions), HEAD)
        assert get_azimuths_deg(api.locate(audio, array, rate=RATE).sources) == pytest.approx([azimuth_deg], abs=3)


def test_nominal_array_keeps_its_channels_and_supplies_heights_and_the_speakers_elevation():
    upside_down = Rotation.from_euler("xz", [180, 70], degrees=True).apply(SOLID_HEAD.positions.copy())
    nominal_array = api.MicrophoneArray(upside_down, channels=(5, 4, 3, 2, 1), playback_channel=6, device_channels=7)
    audio = add_noise(simulate_rotation(SOLID_HEAD, elevation_deg=35), SOLID_HEAD)
    array = api.calibrate_by_rotation(
        np.pad(audio[:, ::-1], ((0, 0), (1, 1))), make_poses(), nominal_array, rate=RATE
    ).array
    assert (array.channels, array.playback_channel, array.device_channels) == ((5, 4, 3, 2, 1), 6, 7)
    audio = add_noise(sum(simulate_images(SOLID_HEAD, [-75], 15)), SOLID_HEAD)
    (source,) = api.locate(audio, array, rate=RATE).sources
    assert (source.azimuth_deg, source.elevation_deg) == pytest.approx((-75, 15), abs=5)


def test_nominal_positions_that_do_not_fit_are_replaced_with_a_warning(caplog):
    nominal_array = replace(HEAD, positions=HEAD.positions[[1, 0, 2, 3]], name="swapped")
    array = calibrate(simulate_rotation(), make_poses(), nominal_array=nominal_array).array
    assert "do not fit" in caplog.text
    assert (array.name, measure_error_deg(array, [62, -141]) < 1.5) == ("swapped", True)


@pytest.mark.parametrize(("offset_s", "scale"), [(0.6, 1.0), (0.0, 0.93), (-0.5, 1.06)])
def test_odometry_latency_and_wheel_slip_are_compensated(offset_s, scale):
    calibration = calibrate(simulate_rotation(), make_poses() / [1, 1, 1, scale] + [offset_s, 0, 0, 0])
    assert calibration.odometry_offset_s == pytest.approx(offset_s, abs=0.1)
    assert calibration.odometry_scale == pytest.approx(scale, abs=0.01)
    assert measure_error_deg(calibration.array, [62, -141]) < 2


@pytest.mark.parametrize(
    ("poses", "expected_message"),
    [
        (None, "has no odometry"),
        (make_poses(((0, 20), (0, 70))), "rotates by only 70°"),
        (make_poses() * [1, 1, 1, np.pi / 180], "radians"),
        (make_poses()[:100], r"rotates by only 62° .*until 5\.0 s"),
        (make_poses()[100:], "initial yaw is unknown"),
        (make_poses() + np.outer(TIMES_S, [0, 0.03, 0, 0]), "drives 0.60 m"),
        (make_poses(BACK_AND_FORTH), "odometry does not match"),
        (make_poses(UNEVEN_CLOCKWISE), "odometry does not match"),
        (make_poses() * [1, 1, 1, 0.5], "odometry does not match"),
        (make_poses() * [1, 1, 1, 0.65], "odometry does not match"),
        (make_poses() * [1, 1, 1, 0.8], "odometry does not match"),
        (make_poses() * [1, 1, 1, 1.3], "odometry does not match"),
        (make_poses() * [1, 1, 1, 2], "odometry does not match"),
        (make_poses(((0, 5, 22), (0, 0, 360))), "odometry does not match"),
        (make_poses() + np.outer(TIMES_S > 10, [0, 0, 0, 90]), "odometry does not match"),
    ],
    ids=range(15),
)
def test_unsuitable_odometry_is_rejected(poses, expected_message):
    with pytest.raises(api.InputError, match=expected_message):
        calibrate(simulate_rotation(), poses)


@pytest.mark.parametrize(
    ("modify_audio", "expected_message"),
    [
        (lambda audio: 0 * audio, "0.0 s of clear speech"),
        (lambda audio: audio * make_mask(0, 2), "s of clear speech"),
        (lambda audio: audio * make_mask(0, 7), "speech during only"),
        (lambda audio: audio * ~make_mask(8, 13), "no speech while the speaker's azimuth"),
        (lambda audio: audio + simulate_rotation(speaker_index=1, azimuth_deg=100), "second source"),
        (lambda audio: np.where(make_mask(0, 11), audio, simulate_rotation(azimuth_deg=50)), "second source"),
        (lambda audio: np.where(make_mask(0, 8), audio, simulate_rotation(azimuth_deg=-20)), "jumps at about 8 s"),
        (lambda audio: np.where(make_mask(0, 1.5), audio, simulate_rotation(azimuth_deg=50)), "front is ambiguous"),
        (lambda _: simulate_rotation(waypoints=((0, 20), (0, 0))), "does not change"),
    ],
    ids=range(9),
)
def test_unsuitable_sound_is_rejected(modify_audio, expected_message):
    with pytest.raises(api.InputError, match=expected_message):
        calibrate(modify_audio(simulate_rotation()), make_poses())


def test_channels_that_are_not_distinct_microphones_are_rejected():
    audio = add_noise(simulate_rotation(), HEAD)
    hiss = 0.01 * np.random.default_rng(0).standard_normal(len(audio))
    for recording, expected_message in (
        (np.column_stack([audio, 0 * hiss]), r"Microphone 4 .* is silent"),
        (np.column_stack([audio, hiss]), r"Microphone 4 .* is incoherent"),
        (audio[:, [0, 1, 2, 3, 1]], "Microphones 1 and 4"),
        (audio[:, 0], "channel count"),
        (0 * audio, "clear speech"),
    ):
        with pytest.raises(api.InputError, match=expected_message):
            api.calibrate_by_rotation(recording, make_poses(), rate=RATE)


def test_refused_command_writes_no_file(run_rejected_command, tmp_path):
    turn_path, output_path = tmp_path / "turn.wav", tmp_path / "ears.yaml"
    soundfile.write(turn_path, add_noise(np.zeros((RATE, 4)), CIRCULAR_ARRAY_4), RATE)
    assert "has no odometry" in run_rejected_command("calibrate", turn_path, "-o", output_path)
    assert "--array=None" in run_rejected_command("calibrate", turn_path, turn_path, "-o", output_path)
    assert not output_path.exists()
