"""The public calls that separate sources."""

from __future__ import annotations

from collections.abc import Sequence

from bnp_audition.arrays.formats.array_file import ArrayDescription, load_array
from bnp_audition.datatypes import Sector, Separation
from bnp_audition.pipeline.config import PipelineConfig, Robot, SeparationConfig
from bnp_audition.pipeline.factory import StageFactory
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.pipeline.separation_output import separate_to_memory
from bnp_audition.pipeline.synchronizer import OnlineSeparator
from bnp_audition.readers.dispatch import RecordingSource, open_recording
from bnp_audition.settings import (
    OnlineSeparateMethod,
    SeparateMethod,
    Settings,
)


def separate(
    recording: RecordingSource,
    array: ArrayDescription,
    *,
    rate: int | None = None,
    sources: int | None = None,
    method: SeparateMethod = "auto",
    stream: bool = False,
    robot: Robot = Robot(),
    pair: Sequence[int] | None = None,
    ranges: Sequence[Sector] = (),
    settings: Settings | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Separation:
    """Separate a recording into one signal for each source.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        sources: The maximum number of sources, from 1 to 16. By default the number is estimated.
        method: `auto` for the cACGMM with an MVDR beamformer, or one of the Gibbs samplers `hdp`, `dpar`, `single`
            and `cascade`. For two microphones and without `stream`, also `pca`.
        stream: Whether to run the causal stages of the `tracker` and `separator` nodes.
        robot: The robot's odometry, mounting, own noise and excluded sectors.
        pair: The indices of the only two microphones to use, from 0. By default all are used.
        ranges: For the samplers, the disjoint azimuth sectors within which each source moves.
        settings: For `auto`, `BeamSettings`, or `FollowingSettings` with `stream`. For the samplers, `WindowSettings`.
        seed: The seed of the methods that draw random numbers.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The recording's sample rate, and the sources, strongest first. The `audio` of each has shape (samples,) and is
        aligned with the recording.
    """
    separation = SeparationConfig(method, settings, online=stream, ranges=ranges)
    config = PipelineConfig(load_array(array), robot, pair, sources, separation=separation, seed=seed)
    with RecordingContext(open_recording(recording, rate), config, progress=progress) as context:
        return separate_to_memory(context)


def make_separator(
    array: ArrayDescription,
    rate: int,
    *,
    method: OnlineSeparateMethod = "auto",
    robot: Robot = Robot(),
    ranges: Sequence[Sector] = (),
    settings: Settings | None = None,
    seed: int = 0,
) -> OnlineSeparator:
    """Create the streaming separator that the `separator` node runs.

    Args:
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate of the input in Hz. The output is always at 16 kHz.
        method: `auto`, or one of the Gibbs samplers `hdp`, `dpar`, `single` and `cascade`.
        robot: The robot, of which the separator uses the noise profile and the noise directions.
        ranges: For the samplers, the disjoint azimuth sectors within which each source moves.
        settings: `FollowingSettings` for `auto`, and `WindowSettings` for the samplers.
        seed: The seed of the methods that draw random numbers.

    Returns:
        A stage whose `process(block, steps)` takes audio of shape (samples, microphones) and a tracker's updates, and
        returns `AudioChunk`s. `flush()` returns the remaining ones.
    """
    separation = SeparationConfig(method, settings, online=True, ranges=ranges)
    config = PipelineConfig(load_array(array), robot, separation=separation, seed=seed)
    return StageFactory(config, rate).make_online_separator()
