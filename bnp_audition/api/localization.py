"""The public call that counts and locates sources."""

from __future__ import annotations

from collections.abc import Sequence

from bnp_audition.arrays.formats.array_file import ArrayDescription, load_array
from bnp_audition.datatypes import Locations
from bnp_audition.pipeline.config import PipelineConfig, Robot, SeparationConfig
from bnp_audition.pipeline.localization import run_localization
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.readers.dispatch import RecordingSource, open_recording
from bnp_audition.settings import (
    LocateMethod,
    validate_method,
)


def locate(
    recording: RecordingSource,
    array: ArrayDescription,
    *,
    rate: int | None = None,
    sources: int | None = None,
    method: LocateMethod = "auto",
    robot: Robot = Robot(),
    pair: Sequence[int] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Locations:
    """Count and locate the sources in a recording.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        sources: The maximum number of sources, from 1 to 16. By default the number is estimated.
        method: `auto`, `music` or `hdp`; for two microphones also `kde`, `hough`, `gcc`, `duet` or `pca`.
        robot: The robot's odometry, mounting, own noise and excluded sectors.
        pair: The indices of the only two microphones to use, from 0. By default all are used.
        seed: The seed of the methods that draw random numbers.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The sources' directions in the array's frame, strongest first.
    """
    validate_method(method, LocateMethod)
    config = PipelineConfig(load_array(array), robot, pair, sources, separation=SeparationConfig("hdp"), seed=seed)
    with RecordingContext(open_recording(recording, rate), config, progress=progress) as context:
        return run_localization(context, method)
