"""The robot's ego-motion, from odometry or a gyroscope, expressed in the frame of its microphone array."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy

from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

# The columns of a motion increment: a rotation vector in radians and a translation in meters, in the array frame.
ROTATION_X, ROTATION_Y, ROTATION_Z, TRANSLATION_X, TRANSLATION_Y, TRANSLATION_Z = range(6)
INCREMENT_SIZE = 6

_ODOMETRY_TIMEOUT_S = 0.5  # the gyroscope is used only when no odometry is this close in time
_MAX_GYROSCOPE_GAP_S = 0.5  # a yaw rate is not integrated over a longer gap
_MAX_EXTRAPOLATION_S = 0.25  # after the latest pose, the velocity is assumed constant for this long
_VELOCITY_WINDOW_S = 0.05  # time stamps jitter, so the velocity is measured over at least this long
_MIN_CLOCK_RESET_S = 1.0  # a pose at least this much older than the latest one means that the clock was reset
# A pose that implies a faster motion than this is an odometry reset.
_MAX_YAW_RATE = 6 * math.pi  # radians per second
_MAX_SPEED = 20.0  # meters per second
_MIN_POSE_INTERVAL_S = 0.02  # a shorter interval counts as this long for those two limits


class Quaternion(Protocol):
    """The fields of `geometry_msgs/Quaternion`."""

    x: float
    y: float
    z: float
    w: float


class _Pose(NamedTuple):
    """A planar pose in the odometry frame, in meters and radians."""

    x: float
    y: float
    yaw: float


class _CumulativeMotion(NamedTuple):
    """The sums of the motion increments, each taken in the robot's frame at its time, in meters and radians."""

    forward: float
    left: float
    yaw: float


def validate_mounting(rpy_deg: Sequence[float]) -> None:
    """Raise `InputError` unless `rpy_deg` holds three finite angles."""
    if len(rpy_deg) != 3 or not np.isfinite(rpy_deg).all():
        raise InputError(
            f"mount_rpy_deg is {list(rpy_deg)}; expected three finite angles: roll, pitch and yaw in degrees."
        )


def compute_yaw(quaternion: Quaternion) -> float:
    """Return the yaw of `quaternion` in radians. SciPy's `Rotation` takes about 50 times as long for each message."""
    x, y, z, w = quaternion.x, quaternion.y, quaternion.z, quaternion.w
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


class RobotMotion:
    """The planar motion of a robot over time. Odometry has priority, and the gyroscope fills its gaps.

    Args:
        mount_rpy_deg: The orientation of the array on the robot: roll, pitch and yaw in degrees, as in URDF.
        max_pose_count: If given, old poses are discarded so that between this many and twice as many remain. This
            bounds the memory of an online stream.
    """

    def __init__(self, mount_rpy_deg: Sequence[float] = (0, 0, 0), *, max_pose_count: int | None = None) -> None:
        self.set_mounting(mount_rpy_deg)
        self._max_pose_count = max_pose_count
        self._start_time_s = 0.0
        self._times: list[float] = []
        self._cumulative_motions: list[_CumulativeMotion] = []
        self._latest_pose = _Pose(0.0, 0.0, 0.0)
        self._is_latest_pose_from_gyroscope = False
        self._odometry_time_s = -math.inf

    @classmethod
    def from_poses(cls, poses: Array, mount_rpy_deg: Sequence[float] = (0, 0, 0)) -> Self:
        """Return the motion of an array mounted at `mount_rpy_deg`, for `(count, 4)` `poses`.

        Each row holds the time in seconds, x and y in meters, and the yaw in degrees.
        """
        motion = cls(mount_rpy_deg)
        for time, x, y, yaw_deg in poses.tolist():
            motion.add_pose(time, x, y, math.radians(yaw_deg))
        return motion

    def set_mounting(self, rpy_deg: Sequence[float]) -> None:
        """Set the orientation of the array on the robot to `rpy_deg`: roll, pitch and yaw in degrees, as in URDF."""
        validate_mounting(rpy_deg)
        # The rows are the robot's axes in the array frame. The default mounting avoids the import of scipy.spatial.
        self._robot_axes = np.eye(3)
        if any(rpy_deg):
            self._robot_axes = scipy.spatial.transform.Rotation.from_euler("xyz", rpy_deg, degrees=True).as_matrix()

    @property
    def up_axis(self) -> Array:
        """The `(3,)` unit vector against gravity, in the array frame."""
        up_axis: Array = self._robot_axes[2]
        return up_axis

    def set_start_time(self, time_s: float) -> None:
        """Set the time of the first audio sample to `time_s`, on the clock of the poses."""
        self._start_time_s = time_s

    def add_pose(self, time: float, x: float, y: float, yaw: float) -> None:
        """Add an odometry pose.

        A pose that is out of order or not finite is ignored, but a jump back of a second or more clears the history.
        The first pose after gyroscope readings counts as no motion, because the two sensors share no origin.

        Args:
            time: In seconds.
            x: In meters, in the odometry frame.
            y: In meters, in the odometry frame.
            yaw: In radians, counterclockwise.
        """
        if math.isfinite(time + x + y + yaw):
            self._odometry_time_s = time
            self._append_pose(time, _Pose(x, y, yaw), is_from_gyroscope=False)

    def add_yaw_rate(self, time: float, rate: float) -> None:
        """Add a gyroscope's yaw `rate` in radians per second, at `time` in seconds.

        The reading is ignored if it is not finite, or if the latest odometry pose is within 0.5 s of it.
        """
        if not math.isfinite(time + rate) or abs(time - self._odometry_time_s) <= _ODOMETRY_TIMEOUT_S:
            return
        x, y, yaw = self._latest_pose
        interval_s = time - self._latest_time_s
        if 0 < interval_s < _MAX_GYROSCOPE_GAP_S:
            yaw += rate * interval_s
        self._append_pose(time, _Pose(x, y, yaw), is_from_gyroscope=True)

    def compute_increments(self, times: Array) -> Array:
        """Return the `(len(times) − 1, INCREMENT_SIZE)` motion increments of the array from each time to the next.

        `times` are in seconds since the first audio sample. Motion that is not yet known counts as zero, and it is not
        added to a later increment, because by then the tracker has followed it acoustically.
        """
        if len(self._times) < 2:
            return np.zeros((len(times) - 1, INCREMENT_SIZE))
        cumulative_motions = [self._interpolate_motion(self._start_time_s + time) for time in times.tolist()]
        forward, left, yaw = np.diff(cumulative_motions, axis=0).T[..., None]
        forward_axis, left_axis, up_axis = self._robot_axes
        return np.hstack([yaw * up_axis, forward * forward_axis + left * left_axis])

    def compute_array_poses(self, times: Array) -> tuple[Array, Array]:
        """Return the array's pose in its own xy plane at the ascending `times`, relative to that at the first time.

        `times` are in seconds since the first audio sample, and close enough that the heading changes little between
        two of them. The results are the `(times,)` headings in radians, and the positions x + iy in meters.
        """
        increments = np.vstack([np.zeros(INCREMENT_SIZE), self.compute_increments(times)])
        headings = np.cumsum(increments[:, ROTATION_Z])
        translations = increments[:, TRANSLATION_X] + 1j * increments[:, TRANSLATION_Y]
        return headings, np.cumsum(translations * np.exp(1j * (headings - increments[:, ROTATION_Z] / 2)))

    @property
    def _latest_time_s(self) -> float:
        return self._times[-1] if self._times else -math.inf

    def _append_pose(self, time: float, pose: _Pose, *, is_from_gyroscope: bool) -> None:
        if time <= self._latest_time_s - _MIN_CLOCK_RESET_S:
            self._times.clear()
            self._cumulative_motions.clear()
        elif time <= self._latest_time_s:
            return
        if not self._times:
            cumulative_motion = _CumulativeMotion(0.0, 0.0, 0.0)
        elif self._is_latest_pose_from_gyroscope and not is_from_gyroscope:
            cumulative_motion = self._cumulative_motions[-1]
        else:
            cumulative_motion = self._accumulate_motion(time, pose)
        self._times.append(time)
        self._cumulative_motions.append(cumulative_motion)
        self._latest_pose = pose
        self._is_latest_pose_from_gyroscope = is_from_gyroscope
        if self._max_pose_count and len(self._times) > 2 * self._max_pose_count:
            del self._times[: self._max_pose_count]
            del self._cumulative_motions[: self._max_pose_count]

    def _accumulate_motion(self, time: float, pose: _Pose) -> _CumulativeMotion:
        """Return the cumulative motion at a new `pose`. An odometry reset adds nothing to it."""
        previous_pose, previous = self._latest_pose, self._cumulative_motions[-1]
        interval_s = max(time - self._latest_time_s, _MIN_POSE_INTERVAL_S)
        rotation = math.remainder(pose.yaw - previous_pose.yaw, math.tau)
        mean_heading = previous_pose.yaw + rotation / 2
        to_robot_frame = complex(math.cos(mean_heading), -math.sin(mean_heading))
        translation = complex(pose.x - previous_pose.x, pose.y - previous_pose.y) * to_robot_frame
        if abs(rotation) < _MAX_YAW_RATE * interval_s and abs(translation) < _MAX_SPEED * interval_s:
            return _CumulativeMotion(
                previous.forward + translation.real, previous.left + translation.imag, previous.yaw + rotation
            )
        return previous

    def _interpolate_motion(self, time: float) -> list[float]:
        """Return the fields of `_CumulativeMotion` at `time`, by linear interpolation or limited extrapolation."""
        times = self._times
        end = min(max(bisect_left(times, time), 1), len(times) - 1)
        start = end - 1
        if time > times[-1]:
            start = max(bisect_left(times, times[-1] - _VELOCITY_WINDOW_S) - 1, 0)
        clamped_time = min(max(time, times[0]), times[-1] + _MAX_EXTRAPOLATION_S)
        fraction = (clamped_time - times[start]) / (times[end] - times[start])
        value_pairs = zip(self._cumulative_motions[start], self._cumulative_motions[end], strict=True)
        return [start_value + fraction * (end_value - start_value) for start_value, end_value in value_pairs]
