"""Runs the channel check and the two calibrations over recordings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from bnp_audition.arrays.calibration import Calibration, estimate_calibration
from bnp_audition.arrays.channel_faults import describe_unusable_array
from bnp_audition.arrays.channel_selection import ChannelSelector
from bnp_audition.arrays.geometry import MAX_MICROPHONES, MIN_MICROPHONES, MicrophoneArray
from bnp_audition.arrays.mounting import estimate_mounting
from bnp_audition.arrays.self_calibration.onsets import extract_onsets
from bnp_audition.arrays.self_calibration.rotation import RotationCalibration, estimate_array_from_rotation
from bnp_audition.arrays.self_calibration.yaw import YawTrajectory
from bnp_audition.datatypes import Checkup
from bnp_audition.errors import InputError
from bnp_audition.pipeline.config import PipelineConfig
from bnp_audition.pipeline.localization import run_localization
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Array, Audio

_UNUSABLE_FAULT_FRACTION = 0.5  # only faults that last for this fraction of the recording make the array unusable
_MAX_EXCERPT_S = 60  # of a recording, for the search over channel orders and axes
_MAX_ROTATION_S = 600  # the onsets of the whole recording are held in memory


def run_channel_check(context: RecordingContext) -> Checkup:
    """Return every channel fault in the recording of `context`."""
    detector, _ = context.detect_faults()
    if not detector.observed_window_count:
        reason = "The audio is digital silence or shorter than 0.5 s; unmute the device, and record again."
        return Checkup((), reason, False)
    persistent_faults = detector.get_persistent_faults(_UNUSABLE_FAULT_FRACTION)
    return Checkup(
        tuple(detector.get_persistent_faults(0)),
        describe_unusable_array(persistent_faults, len(context.factory.array)),
        detector.order_tested,
    )


def run_calibration(front: Recording, left: Recording, array: MicrophoneArray) -> Calibration:
    """Return the orientation of `array`, from recordings of a speaker in `front` of the robot and on its `left`."""
    if array.transfer_functions is not None:
        raise InputError(
            "An array with measured transfer functions cannot be calibrated from two recordings, because they define "
            "its directions; correct the directions in its file, or calibrate by rotation."
        )
    mounting = estimate_mounting(array, _read_excerpt(front, array), _read_excerpt(left, array))
    array = mounting.correct_array(array, front.channel_count)
    azimuths_deg = []
    for name, recording in (("front", front), ("left", left)):
        with RecordingContext(recording, PipelineConfig(array, max_source_count=1)) as context:
            sources = run_localization(context, "auto").sources
        if not sources:
            raise InputError(
                f"No source was detected in the {name} recording; speak for a few seconds, about 1 m from the array."
            )
        azimuths_deg.append(sources[0].azimuth_deg)
    return replace(
        estimate_calibration(array, *azimuths_deg),
        up_axis=mounting.up_axis,
        swapped_microphones=tuple(index for index, source in enumerate(mounting.order) if index != source),
    )


def run_rotation_calibration(
    recording: Recording, poses: Array | None, array: MicrophoneArray | None
) -> RotationCalibration:
    """Return the array that is learned from a rotation in place.

    Args:
        recording: The recording of one speaker who starts straight ahead.
        poses: The robot's poses, as `load_poses` returns them.
        array: The array as far as it is known. If it is None, every channel is a microphone.
    """
    duration_s = recording.sample_count / recording.rate
    if poses is None:
        raise InputError(
            f"{recording.name} has no odometry; give --odometry for a rotation, or two recordings, FRONT and LEFT."
        )
    if duration_s > _MAX_ROTATION_S:
        raise InputError(f"{recording.name} lasts {duration_s:.0f} s; cut it to at most {_MAX_ROTATION_S} s.")
    if array is None and not MIN_MICROPHONES <= recording.channel_count <= MAX_MICROPHONES:
        raise InputError(
            f"The channel count of {recording.name} is {recording.channel_count}; record {MIN_MICROPHONES} to "
            f"{MAX_MICROPHONES} microphones, or select their `channels` with --array."
        )
    yaw = YawTrajectory.from_poses(poses, duration_s)
    microphone_count = recording.channel_count if array is None else len(array)
    onsets = extract_onsets(_read_microphones(recording, array), recording.rate, microphone_count)
    return estimate_array_from_rotation(onsets, yaw, array)


def _read_microphones(recording: Recording, array: MicrophoneArray | None) -> Iterator[Audio]:
    """Yield one-second blocks of the microphones of `array`, or of all channels if it is None."""
    if array is None:
        return recording.read_validated_blocks(recording.rate)
    return recording.read_validated_blocks(recording.rate, ChannelSelector(array, recording.channel_count).process)


def _read_excerpt(recording: Recording, array: MicrophoneArray) -> tuple[Audio, int]:
    """Return the start of the microphones' signals, and the sample rate in Hz."""
    return np.concatenate(list(islice(_read_microphones(recording, array), _MAX_EXCERPT_S))), recording.rate
