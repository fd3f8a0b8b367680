"""The public calls that set up an array on a robot."""

from __future__ import annotations

import os

from bnp_audition.arrays.calibration import Calibration
from bnp_audition.arrays.formats.array_file import ArrayDescription, load_array
from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.arrays.self_calibration.rotation import RotationCalibration
from bnp_audition.datatypes import Checkup
from bnp_audition.pipeline.calibration import run_calibration, run_channel_check, run_rotation_calibration
from bnp_audition.pipeline.config import PipelineConfig
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.readers.dispatch import RecordingSource, open_recording
from bnp_audition.readers.odometry import load_poses
from bnp_audition.utils.array_types import Array


def check(
    recording: RecordingSource, array: ArrayDescription, *, rate: int | None = None, progress: bool = True
) -> Checkup:
    """Detect dead, clipped, duplicated, noisy and out-of-order channels.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The faults, and whether the array is usable despite them.
    """
    config = PipelineConfig(load_array(array))
    with RecordingContext(open_recording(recording, rate), config, progress=progress) as context:
        return run_channel_check(context)


def calibrate(
    front: RecordingSource, left: RecordingSource, array: ArrayDescription, *, rate: int | None = None
) -> Calibration:
    """Estimate how the array is rotated and mirrored on the robot, and correct swapped channels.

    Args:
        front: A recording, in any form that `check` takes, of a speaker straight in front of the robot.
        left: A recording of a speaker straight to the robot's left.
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recordings are arrays of samples.

    Returns:
        The array in the robot's axes, which `array_to_yaml` saves, with the rotation and the mirroring.
    """
    return run_calibration(open_recording(front, rate), open_recording(left, rate), load_array(array))


def calibrate_by_rotation(
    recording: RecordingSource,
    odometry: str | os.PathLike[str] | Array | None = None,
    array: ArrayDescription | None = None,
    *,
    rate: int | None = None,
) -> RotationCalibration:
    """Learn the array's positions and transfer functions while the robot rotates in place before one speaker.

    The speaker starts straight ahead, stays in one position and speaks throughout. The rotation covers at least 120°,
    and may be uneven or back and forth.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        odometry: The path of a CSV table, or poses of shape (poses, 4): the time in seconds from the recording's
            start, x and y in meters, and the counterclockwise yaw in degrees. By default, a bag's odometry.
        array: A preset name, the path of an array description, or a `MicrophoneArray`. Its channel map and playback
            channel are kept, and its positions supply the microphones' heights and the speaker's elevation. By
            default every channel is a microphone, and the speaker is taken to be level with the array.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.

    Returns:
        The array in the robot's axes, which `array_to_yaml` saves, with the range of azimuths that was measured.

    Raises:
        InputError: If there is too little speech or rotation, the robot drives, a second source is active, or the
            odometry does not match the audio.
    """
    opened = open_recording(recording, rate)
    return run_rotation_calibration(opened, load_poses(opened, odometry), None if array is None else load_array(array))


def learn_noise(
    recording: RecordingSource, array: ArrayDescription, *, rate: int | None = None, progress: bool = True
) -> NoiseProfile:
    """Estimate the spatial covariance of the robot's own noise, from about 10 s in which no other source is active.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The profile for `Robot(noise=...)`. Its `to_json()` returns the text that `load_noise_profile` reads.
    """
    config = PipelineConfig(load_array(array))
    with RecordingContext(open_recording(recording, rate), config, progress=progress) as context:
        return NoiseProfile.from_blocks(context.read_blocks(), context.recording.rate, len(config.array))
