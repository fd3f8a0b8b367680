"""The tracker with tilted, upright and ceiling arrays, and with a speaker who stands over the robot."""

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8, RATE, add_noise, get_source_ids
from scipy.spatial.transform import Rotation

from bnp_audition import api
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.motion.level_frame import LevelFrame
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech, synthesize_machine_noise
from bnp_audition.utils.angles import compute_angles_deg, make_unit_vector, make_unit_vectors

CUBE_ARRAY = MicrophoneArray(0.1 * np.array(list(np.ndindex(2, 2, 2))) - 0.05)


def track_direction(array, vector, signal=None, **options):
    """Return the tracker's updates for one source in the direction `vector`, in the array frame."""
    signal = load_speech(0, 4, RATE) if signal is None else signal
    audio = add_noise(simulate_plane_wave(signal, array, RATE, *compute_angles_deg(vector)), array)
    return api.track(audio, array, rate=RATE, **options).steps


def compute_error_deg(source, expected_vector):
    return np.degrees(np.arccos(make_unit_vector(source.azimuth_deg, source.elevation_deg) @ expected_vector))


@pytest.mark.parametrize("tilt_deg", [20, 51])
@pytest.mark.parametrize("azimuth_deg", [10, 165, -140])
@pytest.mark.parametrize("is_mounted", [False, True], ids=["tilted positions", "tilted mounting"])
def test_tilted_planar_array_reports_the_side_nearer_the_horizon_with_the_flag(tilt_deg, azimuth_deg, is_mounted):
    rotation = Rotation.from_euler("y", tilt_deg, degrees=True).as_matrix()
    vector = make_unit_vector(azimuth_deg, 3)
    if is_mounted:
        vector = vector @ rotation
        updates = track_direction(CIRCULAR_ARRAY_8, vector, robot=api.Robot(mount_rpy_deg=(0, tilt_deg, 0)))
    else:
        updates = track_direction(CIRCULAR_ARRAY_8.rotate(rotation), vector)
    (source,) = updates[-1].sources
    assert compute_error_deg(source, vector) < 3
    assert source.mirror_ambiguous
    assert get_source_ids(updates) == {1}


def test_upright_planar_array_reports_a_speaker_on_its_axis():
    vector = make_unit_vector(60, 86)  # straight ahead of the robot
    (source,) = track_direction(CIRCULAR_ARRAY_8, vector, robot=api.Robot(mount_rpy_deg=(0, 90, 0)))[-1].sources
    assert compute_error_deg(source, vector) < 2
    assert source.mirror_ambiguous


@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8, CUBE_ARRAY], ids=["4", "8", "cube"])
@pytest.mark.parametrize("roll_deg", [0, 180], ids=["over the robot", "under the ceiling"])
def test_near_vertical_speaker_is_reported_and_a_near_vertical_fan_is_not(array, roll_deg):
    vector, robot = make_unit_vector(50, 72), api.Robot(mount_rpy_deg=(roll_deg, 0, 0))
    (source,) = track_direction(array, vector, robot=robot)[-1].sources
    assert compute_error_deg(source, vector) < 3
    assert source.mirror_ambiguous == (array is not CUBE_ARRAY)
    fan = gate_signal(synthesize_machine_noise(4, RATE, np.random.default_rng(0)), RATE, (1, 4))
    assert not get_source_ids(track_direction(array, vector, fan, robot=robot))


def test_sound_from_the_body_is_not_reported_whatever_the_mounting():
    downward = make_unit_vector(0, -72)
    rotation = Rotation.from_euler("y", 90, degrees=True).as_matrix()
    assert not get_source_ids(track_direction(CUBE_ARRAY, downward))
    assert not get_source_ids(
        track_direction(CUBE_ARRAY, downward @ rotation, robot=api.Robot(mount_rpy_deg=(0, 90, 0)))
    )


def test_odometry_keeps_the_id_on_a_tilted_array():
    rotation = Rotation.from_euler("y", 35, degrees=True).as_matrix()
    times = np.linspace(0, 7, 141)
    yaws_deg = np.interp(times, [2.5, 4], [0, 150])
    speech = gate_signal(load_speech(0, 7, RATE), RATE, (0, 2), (4.5, 7))
    audio = simulate_plane_wave(speech, CIRCULAR_ARRAY_8.rotate(rotation), RATE, 170 - yaws_deg)
    robot = api.Robot(np.column_stack([times, np.zeros((len(times), 2)), yaws_deg]), (0, 35, 0))
    updates = api.track(add_noise(audio, CIRCULAR_ARRAY_8), CIRCULAR_ARRAY_8, rate=RATE, robot=robot).steps
    assert get_source_ids(updates) == {1}
    assert compute_error_deg(updates[-1].sources[0], make_unit_vector(20, 0) @ rotation) < 3


@pytest.mark.parametrize("seed", range(3))
def test_standard_deviations_in_the_array_frame_equal_those_of_rotated_samples(seed):
    rng = np.random.default_rng(seed)
    up_axis = make_unit_vector(rng.uniform(-180, 180), rng.uniform(30, 70))
    frame = LevelFrame(CUBE_ARRAY, up_axis)
    rotation = np.linalg.lstsq(frame.array.positions, CUBE_ARRAY.positions, rcond=None)[0]  # from the level frame
    samples = make_unit_vectors(rng.normal(40, 0.5, 20_000), rng.normal(10, 2, 20_000)) @ rotation
    azimuths_deg, elevations_deg = np.transpose([compute_angles_deg(sample) for sample in samples])

    source = frame.convert_to_array_frame(api.TrackedSource(1, 40, 10, 1, azimuth_std_deg=0.5, elevation_std_deg=2))

    np.testing.assert_allclose(np.array([0, 0, 1]) @ rotation, up_axis, atol=1e-9)
    np.testing.assert_allclose(
        [source.azimuth_deg, source.elevation_deg], [azimuths_deg.mean(), elevations_deg.mean()], atol=0.1
    )
    np.testing.assert_allclose(
        [source.azimuth_std_deg, source.elevation_std_deg], [azimuths_deg.std(), elevations_deg.std()], rtol=0.03
    )
