"""The robot's yaw during a calibration: its validation, and its alignment with the audio."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnp_audition.arrays.self_calibration.delays import SegmentDelays, compute_fourier_misfit
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

MIN_ROTATION_DEG = 120.0
_MAX_TRANSLATION_M = 0.1  # moves a speaker 2 m away by 3°
_MAX_UNOBSERVED_ROTATION_DEG = 2.0  # between the start of the audio and the first pose
_INITIAL_RATE_WINDOW_S = 0.5
_TIME_OFFSETS_S = np.linspace(-3, 3, 121)
_SCALES = np.linspace(0.8, 1.2, 81)
_MAX_TIME_OFFSET_S = 2.0
_MAX_SCALE_ERROR = 0.15
_MIN_ROTATION_FOR_SCALE_DEG = 320.0  # the scale is observable only because the delays repeat after a full rotation
_MIN_MISFIT_RATIO = 1.07  # a smaller improvement by an offset or a scale is within the noise of about 100 segments
_ALTERNATION_COUNT = 3
_JUMPS_DEG = (-45, -30, -20, -12, 12, 20, 30, 45)  # a larger jump makes outliers
_JUMP_TIME_COUNT = 40
_LARGE_SCALES = np.geomspace(1.15, 3, 40)
_MIN_REFUSAL_MISFIT_RATIO = 1.2  # larger than `_MIN_MISFIT_RATIO`, since there are more hypotheses


@dataclass(frozen=True)
class YawTrajectory:
    """The odometry's yaw as a function of the audio's time."""

    times_s: Array
    """`(poses,)` ascending times on the odometry's clock."""
    yaws_deg: Array
    """`(poses,)` unwrapped yaws."""
    time_offset_s: float = 0.0
    """The odometry's time at the start of the audio."""
    scale: float = 1.0
    """The ratio of the true rotation to the odometry's."""

    @classmethod
    def from_poses(cls, poses: Array, duration_s: float) -> Self:
        """Return the yaw in `poses`, or raise `InputError` unless they are a sufficient rotation in place.

        Args:
            poses: `(poses, 4)` rows of the time in seconds, x and y in meters, and the yaw in degrees, sorted by time.
            duration_s: The duration of the audio.
        """
        times_s, yaws_deg = poses[:, 0], np.unwrap(poses[:, 3], period=360)
        audio_times_s = np.unique(times_s.clip(0, duration_s))
        x, y, audio_yaws_deg = (np.interp(audio_times_s, times_s, values) for values in (*poses.T[1:3], yaws_deg))
        if (translation_m := np.hypot(x - x[0], y - y[0]).max()) > _MAX_TRANSLATION_M:
            raise InputError(
                f"The robot drives {translation_m:.2f} m from its start, over the limit of {_MAX_TRANSLATION_M} m; "
                "rotate it in place."
            )
        if (rotation_deg := np.ptp(audio_yaws_deg)) < MIN_ROTATION_DEG:
            remedy = "rotate it through a full circle"
            if MIN_ROTATION_DEG <= np.degrees(rotation_deg) <= 720:
                remedy += ", or convert yaw_deg to degrees if it is in radians"
            raise InputError(
                f"The robot rotates by only {rotation_deg:.0f}° while both audio and odometry last (until "
                f"{audio_times_s[-1]:.1f} s), and at least {MIN_ROTATION_DEG:.0f}° is required; {remedy}."
            )
        initial_rotation_deg = np.interp(times_s[0] + _INITIAL_RATE_WINDOW_S, times_s, yaws_deg) - yaws_deg[0]
        if times_s[0] * abs(initial_rotation_deg) / _INITIAL_RATE_WINDOW_S > _MAX_UNOBSERVED_ROTATION_DEG:
            raise InputError(
                f"The odometry starts at {times_s[0]:.1f} s, when the robot already rotates, so its initial yaw is "
                "unknown; start recording before the rotation."
            )
        return cls(times_s, yaws_deg)

    def compute_azimuths_deg(self, times_s: Array) -> Array:
        """Return the unwrapped azimuths at the audio's `times_s` of a speaker who is straight ahead at time 0."""
        yaws_deg = np.interp(np.append(0, times_s) + self.time_offset_s, self.times_s, self.yaws_deg)
        return self.scale * (yaws_deg[0] - yaws_deg[1:])

    def align_to_audio(self, delays: SegmentDelays, max_residual_s: float) -> Self:
        """Return the trajectory with the time offset and the scale that fit `delays`, if they fit significantly better.

        `max_residual_s` limits the influence of an outlier.
        """

        def compute_misfit(trajectory: YawTrajectory) -> float:
            azimuths_deg = trajectory.compute_azimuths_deg(delays.times_s)
            return compute_fourier_misfit(azimuths_deg, delays.advances_s, max_residual_s)

        is_scale_observable = np.ptp(self.compute_azimuths_deg(delays.times_s)) >= _MIN_ROTATION_FOR_SCALE_DEG
        best = self
        for _ in range(_ALTERNATION_COUNT if is_scale_observable else 1):
            if is_scale_observable:
                best = min((replace(best, scale=float(scale)) for scale in _SCALES), key=compute_misfit)
            best = min((replace(best, time_offset_s=float(offset)) for offset in _TIME_OFFSETS_S), key=compute_misfit)
        max_misfit = _MIN_MISFIT_RATIO * compute_misfit(best)
        simplest_first = (self, replace(best, scale=1.0), replace(best, time_offset_s=0.0), best)
        return next(trajectory for trajectory in simplest_first if compute_misfit(trajectory) <= max_misfit)

    def validate_alignment(self, delays: SegmentDelays, max_residual_s: float) -> None:
        """Raise `InputError` unless the misalignment is latency or wheel slip. The arguments are `align_to_audio`'s."""

        def compute_misfit(azimuths_deg: Array) -> float:
            return compute_fourier_misfit(azimuths_deg, delays.advances_s, max_residual_s)

        # A speaker who changes position, or a second one who takes over, would otherwise pass for wheel slip.
        azimuths_deg = self.compute_azimuths_deg(delays.times_s)
        unaligned_deg = YawTrajectory(self.times_s, self.yaws_deg).compute_azimuths_deg(delays.times_s)
        jump_misfit, jump_time_s = min(
            (compute_misfit(base_deg + jump_deg * (delays.times_s > time_s)), time_s)
            for base_deg in (azimuths_deg, unaligned_deg)
            for time_s in np.quantile(delays.times_s, np.linspace(0, 1, _JUMP_TIME_COUNT)[1:-1])
            for jump_deg in _JUMPS_DEG
        )
        if _MIN_REFUSAL_MISFIT_RATIO * jump_misfit < compute_misfit(azimuths_deg):
            raise InputError(
                f"The direction of the sound jumps at about {jump_time_s:.0f} s: there is a second source, the speaker "
                "moved, or the odometry does not match the audio; record one stationary speaker."
            )
        if abs(self.time_offset_s) > _MAX_TIME_OFFSET_S:
            raise InputError(
                f"The odometry does not match the audio: its times are off by more than {_MAX_TIME_OFFSET_S:g} s; "
                "give times in seconds from the recording's start."
            )
        # The higher harmonics would follow a rotation that is much larger than the odometry's, so they are omitted.
        sinusoid_misfit, *scaled_misfits = (
            compute_fourier_misfit(scale * azimuths_deg, delays.advances_s, max_residual_s, order=1)
            for scale in (1, *_LARGE_SCALES)
        )
        if abs(self.scale - 1) > _MAX_SCALE_ERROR or _MIN_REFUSAL_MISFIT_RATIO * min(scaled_misfits) < sinusoid_misfit:
            raise InputError(
                f"The odometry does not match the audio: its yaw is off by more than {_MAX_SCALE_ERROR:.0%}; "
                "calibrate the odometry, and keep the speaker in one position."
            )
