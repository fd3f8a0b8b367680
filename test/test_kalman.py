"""The compiled Kalman filter of the onset tracker, against the textbook matrix form."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bnp_audition.arrays.manifold import to_elevation
from bnp_audition.arrays.manifold_steering import GENERAL_ARRAY, HORIZONTAL_ARRAY
from bnp_audition.dsp.jit import kernel
from bnp_audition.dsp.records import make_records
from bnp_audition.motion.ego_motion import INCREMENT_SIZE
from bnp_audition.tracking.onset import kalman
from bnp_audition.tracking.onset.state import AZIMUTH, AZIMUTH_RATE, INVERSE_RANGE, Timing, Track
from bnp_audition.utils.angles import compute_angles_deg, make_unit_vectors

TIMING = Timing(update_interval_s=0.032, hold_s=0.6, keep_s=10.0)

predict_state = kernel(kalman.predict_state)
correct_azimuth = kernel(kalman.correct_azimuth)
correct_elevation = kernel(kalman.correct_elevation)


def make_random_track(rng):
    track = make_records(Track, 1)[0]
    factor = 0.05 * rng.standard_normal((3, 3))
    track.serial_number = 1
    track.state = rng.uniform([-3, -1, 0.2], [3, 1, 1])
    track.covariance = factor @ factor.T
    track.elevation_coordinate_variance = 0.01
    track.mean_innovation = rng.uniform(-1, 1)
    return track


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("silent_s", "rate_decay"), [(0.0, 0.1), (2.0, 1.0)])
def test_prediction_equals_the_matrix_form(seed, silent_s, rate_decay):
    rng = np.random.default_rng(seed)
    track = make_random_track(rng)
    track.silent_s = silent_s
    yaw, forward, left = 0.03 * rng.standard_normal(3)
    interval_s = TIMING.update_interval_s
    parallax = forward * np.sin(track.state[AZIMUTH]) - left * np.cos(track.state[AZIMUTH])
    transition = np.array([[1, interval_s, parallax], [0, 1 - rate_decay * interval_s, 0], [0, 0, 1]])
    noise_stds = np.array([np.radians(1), np.radians(8) * np.sqrt(1 + 150 * track.mean_innovation**2), 0.045])
    expected_state = transition @ track.state - [yaw, 0, 0]
    expected_covariance = transition @ track.covariance @ transition.T + interval_s * np.diag(noise_stds**2)

    predict_state(track, TIMING, np.array([0, 0, yaw, forward, left, 0]))

    np.testing.assert_allclose(track.state, expected_state, rtol=1e-12)
    np.testing.assert_allclose(track.covariance, expected_covariance, rtol=1e-10)
    assert track.elevation_coordinate_variance == pytest.approx(0.01 + interval_s * 0.03**2)


@pytest.mark.parametrize("geometry_type", [GENERAL_ARRAY, HORIZONTAL_ARRAY])
@pytest.mark.parametrize("motion_type", ["rotation", "translation"])
def test_prediction_equals_the_rigid_motion_of_a_stationary_source(geometry_type, motion_type):
    track = make_random_track(np.random.default_rng(0))
    track.state[AZIMUTH_RATE] = 0
    motion = np.zeros(INCREMENT_SIZE)
    if motion_type == "rotation":
        track.elevation_coordinate = 0.3
        motion[2] = 1.5e-3
    else:  # the parallax is modeled for a source in the horizontal plane
        motion[3:5] = [2e-3, -1e-3]
    elevation = to_elevation(geometry_type, track.elevation_coordinate)
    position = make_unit_vectors(*np.degrees([track.state[AZIMUTH], elevation])) / track.state[INVERSE_RANGE]
    expected = np.radians(compute_angles_deg(Rotation.from_rotvec(motion[:3]).inv().apply(position - motion[3:])))

    predict_state(track, TIMING, motion)

    actual = [track.state[AZIMUTH], to_elevation(geometry_type, track.elevation_coordinate)]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("is_crossing", "information_scale"), [(False, 1.0), (True, 0.15)])
def test_azimuth_correction_equals_the_matrix_form(seed, is_crossing, information_scale):
    rng = np.random.default_rng(seed)
    track = make_random_track(rng)
    track.is_crossing = is_crossing
    innovation, information = rng.normal(0, 0.1), rng.uniform(10, 1000)
    observation = np.array([[1.0, 0, 0]])
    innovation_covariance = observation @ track.covariance @ observation.T + 1 / (information_scale * information)
    gain = track.covariance @ observation.T @ np.linalg.inv(innovation_covariance)
    expected_state = track.state + gain @ [innovation]
    expected_covariance = (np.eye(3) - gain @ observation) @ track.covariance

    correct_azimuth(track, information * innovation, information)

    np.testing.assert_allclose(track.state, expected_state, rtol=1e-12)
    np.testing.assert_allclose(track.covariance, expected_covariance, rtol=1e-10)


def test_azimuth_correction_without_information_changes_nothing():
    track = make_random_track(np.random.default_rng(0))
    expected = track.tobytes()
    correct_azimuth(track, 0.0, 0.0)
    assert track.tobytes() == expected


def test_elevation_correction_equals_the_scalar_kalman_update():
    track = make_random_track(np.random.default_rng(0))
    track.elevation_coordinate = 0.2
    prior_variance, measurement_variance, innovation = track.elevation_coordinate_variance, 0.004, 0.1
    gain = prior_variance / (prior_variance + measurement_variance)
    correct_elevation(track, innovation / measurement_variance, 1 / measurement_variance)
    assert track.elevation_coordinate == pytest.approx(0.2 + gain * innovation)
    assert track.elevation_coordinate_variance == pytest.approx((1 - gain) * prior_variance)
