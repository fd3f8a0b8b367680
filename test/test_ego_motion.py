"""Ego-motion from odometry and a gyroscope."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bnp_audition.errors import InputError
from bnp_audition.motion.ego_motion import ROTATION_Z, RobotMotion, compute_yaw, validate_mounting


def get_rotations(motion, *times):
    return motion.compute_increments(np.array(times))[:, ROTATION_Z]


def test_compute_yaw_equals_scipy_for_unnormalized_quaternions():
    for x, y, z, w in np.random.default_rng(0).standard_normal((100, 4)):
        _, _, expected = Rotation.from_quat([x, y, z, w]).as_euler("xyz")
        assert compute_yaw(SimpleNamespace(x=x, y=y, z=z, w=w)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rpy_deg", "up_axis", "forward_axis"),
    [
        ((0, 0, 0), (0, 0, 1), (1, 0, 0)),
        ((0, 0, 90), (0, 0, 1), (0, -1, 0)),
        ((180, 0, 0), (0, 0, -1), (1, 0, 0)),
        ((0, 90, 0), (-1, 0, 0), (0, 0, 1)),
        ((90, 0, 90), (0, 1, 0), (0, 0, 1)),
    ],
)
def test_increments_are_in_the_frame_of_the_mounted_array(rpy_deg, up_axis, forward_axis):
    poses = np.array([[0, 0, 0, 0], [1, 0, 0, 90], [2, 0, 0.5, 90]])  # a left turn, then 0.5 m forward
    rotation, translation = RobotMotion.from_poses(poses, rpy_deg).compute_increments(np.arange(3))
    np.testing.assert_allclose(rotation, [*np.multiply(np.pi / 2, up_axis), 0, 0, 0], atol=1e-12)
    np.testing.assert_allclose(translation, [0, 0, 0, *np.multiply(0.5, forward_axis)], atol=1e-12)


@pytest.mark.parametrize("rpy_deg", [(0, 0), (0, np.nan, 0)])
@pytest.mark.parametrize("function", [validate_mounting, RobotMotion, RobotMotion().set_mounting])
def test_invalid_mounting_is_rejected(function, rpy_deg):
    with pytest.raises(InputError, match=r"mount_rpy_deg is \[0, "):
        function(rpy_deg)


def test_validation_and_zero_mounting_do_not_import_scipy_spatial():
    script = (
        "import sys; from bnp_audition.motion.ego_motion import RobotMotion, validate_mounting; "
        "validate_mounting((1, 2, 3)); RobotMotion(); assert 'scipy.spatial' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_gyroscope_is_used_only_while_odometry_is_absent():
    motion = RobotMotion()
    for time in np.arange(0, 6, 0.02):
        if not 2 < time < 4:
            motion.add_pose(time, 0, 0, 0.1 * time)
        motion.add_yaw_rate(time + 0.01, 1.0)
    np.testing.assert_allclose(get_rotations(motion, 0.5, 1.5, 2.6, 3.6, 4.5, 5.5)[::2], [0.1, 1.0, 0.1])


@pytest.mark.parametrize("first_pose_time", [0.9, 1.0, 1.1], ids=["out of order", "same time", "in order"])
def test_first_pose_after_gyroscope_readings_is_no_motion(first_pose_time):
    motion = RobotMotion()
    for time in np.linspace(0, 1, 11):
        motion.add_yaw_rate(time, 0.2)
    for time, yaw in [(first_pose_time, 1.0), (1.2, 1.0), (1.3, 1.1)]:
        motion.add_pose(time, 0.3, 0, yaw)
    np.testing.assert_allclose(get_rotations(motion, 0, 1, 1.2, 1.3), [0.2, 0, 0.1], atol=1e-12)


def test_non_finite_poses_do_not_block_the_gyroscope():
    motion = RobotMotion()
    for time in np.linspace(0, 1, 11):
        motion.add_pose(time, np.nan, 0, 0)
        motion.add_yaw_rate(time, 0.2)
        motion.add_yaw_rate(time + 0.05, np.nan)
    np.testing.assert_allclose(get_rotations(motion, 0, 1), [0.2])


def test_times_count_from_the_start_time_and_extrapolation_is_limited():
    motion = RobotMotion.from_poses(np.array([[100, 0, 0, 0], [101, 0, 0, np.degrees(1)]]))
    motion.set_start_time(100.5)
    np.testing.assert_allclose(get_rotations(motion, 0, 0.5, 5), [0.5, 0.25])


def test_old_poses_are_discarded_beyond_max_pose_count():
    motion = RobotMotion(max_pose_count=10)
    for time in range(100):
        motion.add_pose(time, 0, 0, 0.01 * time)
    np.testing.assert_allclose(get_rotations(motion, 0, 79, 90, 99)[::2], [0, 0.09])


def test_clock_reset_clears_the_history():
    motion = RobotMotion.from_poses(np.array([[10, 0, 0, 0], [11, 0, 0, 50], [0, 0, 0, 0], [1, 0, 0, 10]]))
    np.testing.assert_allclose(get_rotations(motion, 0, 1), [np.radians(10)])
