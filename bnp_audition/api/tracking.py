"""The public calls that track sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bnp_audition.arrays.formats.array_file import ArrayDescription, load_array
from bnp_audition.datatypes import TrackerUpdate, Tracks
from bnp_audition.localization.music import MusicSettings
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.pipeline.channel_monitor import MonitoredTracker
from bnp_audition.pipeline.config import ModelDescription, PipelineConfig, Robot, TrackingConfig
from bnp_audition.pipeline.factory import StageFactory
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.pipeline.tracking import run_tracking, run_training
from bnp_audition.readers.dispatch import RecordingSource, open_recording
from bnp_audition.settings import (
    Settings,
    TrackMethod,
)
from bnp_audition.tracking.music.model_file import TrainedModel


def track(
    recording: RecordingSource,
    array: ArrayDescription,
    *,
    rate: int | None = None,
    method: TrackMethod = "auto",
    robot: Robot = Robot(),
    pair: Sequence[int] | None = None,
    model: ModelDescription | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Tracks:
    """Track the sources through a recording, causally.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        method: `auto` for the onset tracker, or `music`; for two microphones also `kde`, `hough`, `gcc` or `duet`.
        robot: The robot's odometry, mounting, own noise and excluded sectors.
        pair: The indices of the only two microphones to use, from 0. By default all are used.
        model: For `music`, a model from `train` or the path of its file. Without one, it is fitted to the input.
        settings: `TrackerSettings` for `auto`, `MusicTrackerSettings` for `music`, and otherwise `StereoSettings`.
        seed: The seed of the methods that draw random numbers.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The sample rate, and the sources at each tracker update.
    """
    tracking = TrackingConfig(method, settings, model, period_s=0.0)
    config = PipelineConfig(load_array(array), robot, pair, tracking=tracking, seed=seed)
    updates: list[TrackerUpdate] = []
    with RecordingContext(open_recording(recording, rate), config, progress=progress) as context:
        run_tracking(context, updates.append)
    return Tracks(context.recording.rate, tuple(updates))


def make_tracker(
    array: ArrayDescription,
    rate: int,
    *,
    method: TrackMethod = "auto",
    robot: Robot = Robot(),
    motion: RobotMotion | None = None,
    playback: bool = False,
    model: ModelDescription | None = None,
    settings: Settings | None = None,
    period_s: float = 0.0,
    ids: Iterator[int] | None = None,
    seed: int = 0,
) -> MonitoredTracker:
    """Create the streaming tracker that the `tracker` node runs.

    Args:
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz.
        method: The tracking method, as in `track`. Only `auto` uses the motion, the playback and the noise profile.
        robot: The robot's odometry, mounting, own noise and excluded sectors.
        motion: The robot's ego-motion, for a caller that adds poses as they arrive, instead of `robot.odometry`. If
            `robot.mount_rpy_deg` is not zero, it becomes the mounting of `motion`.
        playback: Whether each block has the loudspeaker's signal in one more column, after the microphones.
        model: For `music`, a model from `train` or the path of its file.
        settings: The method's settings, as in `track`.
        period_s: The minimum time in seconds between two reported updates.
        ids: The ids to give to new sources. By default they count from 1.
        seed: The seed of the methods that draw random numbers.

    Returns:
        A stage whose `process(block)` takes audio of shape (samples, microphones) and returns the `TrackerUpdate`s
        that the block completes. `flush()` returns the remaining ones.
    """
    config = PipelineConfig(
        load_array(array), robot, tracking=TrackingConfig(method, settings, model, period_s), seed=seed
    )
    factory = StageFactory(config, rate)
    return factory.make_tracker(motion=factory.resolve_motion(motion), playback=playback, ids=ids)


def train(
    recording: RecordingSource,
    array: ArrayDescription,
    *,
    rate: int | None = None,
    settings: MusicSettings = MusicSettings(),
    progress: bool = True,
) -> TrainedModel:
    """Fit the model of the `music` tracker to about 20 s of one speaker.

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        array: A preset name, the path of an array description, or a `MicrophoneArray`.
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        settings: The settings of the MUSIC spectrum, which the model stores.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The model. Its `to_yaml()` returns the text of the file that `load_model` reads.
    """
    config = PipelineConfig(load_array(array))
    with RecordingContext(open_recording(recording, rate), config, progress=progress) as context:
        return run_training(context, settings)
