"""A recording together with the stage factory and the ego-motion that apply to it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Self

from bnp_audition.arrays.channel_faults import (
    ChannelFaultDetector,
    describe_faults,
    describe_unusable_array,
    select_excluded_microphones,
)
from bnp_audition.datatypes import ChannelFault
from bnp_audition.errors import InputError
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.pipeline.config import PipelineConfig
from bnp_audition.pipeline.factory import StageFactory
from bnp_audition.pipeline.progress import ProgressBar
from bnp_audition.readers.odometry import load_poses
from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Audio

PERSISTENT_FAULT_FRACTION = 0.2
"""Offline methods exclude a microphone from the whole recording if it is faulty for this fraction of it."""


class RecordingContext:
    """The input of the offline functions, which may read it several times. Use it as a context manager.

    Args:
        recording: The recording to process.
        config: The pipeline's configuration.
        progress: Whether to show a progress bar on a terminal.

    Attributes:
        factory: The stage factory for the recording's sample rate and the microphones in use.
        motion: The robot's ego-motion, or None if there is no odometry.
        has_playback: Whether the recording has the array's playback channel.
    """

    def __init__(self, recording: Recording, config: PipelineConfig, *, progress: bool = True) -> None:
        self.recording = recording
        self.config = config
        self.factory = StageFactory(config, recording.rate)
        self.has_playback = self.factory.make_channel_selector(recording.channel_count, playback=True).has_playback
        poses = load_poses(recording, config.robot.odometry)
        self.motion = None if poses is None else RobotMotion.from_poses(poses, config.robot.mount_rpy_deg)
        self.progress_bar = ProgressBar(recording.sample_count, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.progress_bar.close()

    def read_blocks(self, *, playback: bool = False, show_progress: bool = True) -> Iterator[Audio]:
        """Yield the microphones in use from the start, in blocks of one second.

        Args:
            playback: Whether the playback channel, if there is one, follows the microphones.
            show_progress: Whether the progress bar follows the blocks. Pass False if a stage reports its own progress.
        """
        selector = self.factory.make_channel_selector(self.recording.channel_count, playback=playback)
        for index, block in enumerate(self.recording.read_validated_blocks(self.recording.rate, selector.process)):
            if show_progress:
                self.progress_bar.set_position(index * self.recording.rate)
            yield block

    def detect_faults(self) -> tuple[ChannelFaultDetector, int]:
        """Run the channel fault detector over the recording. Return it, and the recording's exact sample count."""
        detector = ChannelFaultDetector(self.factory.array, self.recording.rate)
        sample_count = 0
        for block in self.read_blocks(show_progress=False):
            detector.process(block)
            sample_count += len(block)
        return detector, sample_count

    def exclude_faulty_microphones(self) -> int:
        """Replace `factory` with one that omits the persistently faulty microphones; return the exact sample count."""
        detector, sample_count = self.detect_faults()
        excluded_microphones = self.report_faults(detector.get_persistent_faults(PERSISTENT_FAULT_FRACTION))
        self.factory = StageFactory(self.config, self.recording.rate, excluded_microphones)
        return sample_count

    def report_faults(self, faults: Sequence[ChannelFault]) -> tuple[int, ...]:
        """Log a warning for each of `faults`, and return the indices in `factory.array` of the microphones to exclude.

        Raises:
            InputError: If fewer than two microphones would remain.
        """
        microphones = self.factory.microphones
        if reason := describe_unusable_array(
            [fault.map_microphones(microphones) for fault in faults], len(microphones)
        ):
            raise InputError(f"{self.recording.name}: {reason}")
        for description in describe_faults(faults, microphones):
            logging.getLogger(__name__).warning("%s: %s", self.recording.name, description)
        return select_excluded_microphones(faults, len(microphones))
