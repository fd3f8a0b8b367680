"""The `separator` node: subscribes to `audio` and `sources`, and publishes `separated`."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from bnp_audition.datatypes import TrackedSource, TrackerUpdate
from bnp_audition.messages.conversion import parse_update_message
from bnp_audition.nodes.common.audio_consumer import AudioConsumerNode, AudioStream
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.parameters import parse_directions, parse_sectors
from bnp_audition.nodes.common.separator_worker import SeparationJob, SeparatorWorker
from bnp_audition.nodes.common.transport import QUEUE_DEPTH
from bnp_audition.pipeline.config import PipelineConfig, Robot, SeparationConfig
from bnp_audition.pipeline.factory import StageFactory
from bnp_audition.pipeline.synchronizer import OnlineWindowSettings, SynchronizedBeamformer
from bnp_audition.separation.beamforming.settings import FollowingSettings
from bnp_audition.settings import OnlineSeparateMethod, Settings
from bnp_audition.utils.array_types import Audio

_PARAMETERS_WITHOUT_RESTART = {"memory_s", "hang_s", "relearn_s", "post_filter", "max_delay_s"}
_LAST_UPDATE_TIMEOUT_S = 3.0  # how long the end of the audio waits for the end of `sources`


class SeparatorNode(AudioConsumerNode):
    """Runs the pipeline's online separator on a worker thread."""

    def __init__(self) -> None:
        super().__init__("separator")
        parameters = self.parameters
        parameters.declare_array()
        parameters.declare_method(OnlineSeparateMethod)
        parameters.declare_pair()
        parameters.declare_noise_profile()
        parameters.declare_numbers(
            "noise_directions_deg", "AZIMUTH,ELEVATION of each source of the robot's own noise.", parse_directions
        )
        parameters.declare_numbers(
            "ranges_deg",
            "For the samplers, FROM,TO of the azimuth range within which each source moves.",
            parse_sectors,
        )
        parameters.declare(
            "max_delay_s", 1.0, "How long separation may lag real-time input before it skips audio.", limits=(0.05, 30)
        )
        parameters.declare_settings(FollowingSettings)
        parameters.declare_settings(OnlineWindowSettings, "sampler.")
        self._job: SeparationJob | None = None
        # The two topics arrive in any order, so an update waits here until its audio has arrived.
        self._updates: deque[TrackerUpdate] = deque(maxlen=QUEUE_DEPTH)
        self._last_update_sample: int | None = None
        self._separated_publisher = self.add_output("bnp_audition/SourceAudio", "separated")
        self.add_input("bnp_audition/SourceDirectionArray", "sources", self._on_sources)
        self._last_update_timer = self.create_steady_timer(_LAST_UPDATE_TIMEOUT_S, self._finish_job)
        self._last_update_timer.cancel()

    def configure_node(self) -> None:
        """Compile the kernels, by processing noise."""
        factory = StageFactory(self._make_config(), 48_000)  # this rate also needs the resampler's kernel
        separator = factory.make_online_separator()
        noise = np.random.default_rng(0).standard_normal((4800, len(factory.array)), np.float32)
        separator.process(noise, [TrackerUpdate(2400, ()), TrackerUpdate(4800, (TrackedSource(1, 0.0, 0.0, 1.0),))])
        separator.flush()

    def start_processing(self) -> None:
        self._worker = SeparatorWorker(self, self._separated_publisher)
        super().start_processing()

    def stop_processing(self) -> None:
        super().stop_processing()
        self._finish_job()
        self._updates.clear()
        self._worker.stop()

    def on_parameters_changed(self, names: set[str]) -> None:
        if names - _PARAMETERS_WITHOUT_RESTART:
            self.request_restart()
        elif self._job and isinstance(self._job.separator, SynchronizedBeamformer):
            self._job.separator.beamformer.update_settings(self.parameters.get_settings(FollowingSettings))

    def begin_stream(self, stream: AudioStream) -> None:
        self._finish_job()
        factory = StageFactory(self._make_config(), stream.rate)
        self._selector = factory.make_channel_selector(stream.channel_count)
        self._job = SeparationJob(stream, factory.make_online_separator())

    def process_block(self, stream: AudioStream, block: Audio) -> None:
        assert self._job is not None
        self._worker.submit(self._job, self._selector.process(block), self._pop_updates(stream))

    def report_progress(self, stream: AudioStream) -> None:
        if self._job is None:  # otherwise the worker reports, since received audio is not yet processed
            super().report_progress(stream)

    def end_stream(self, stream: AudioStream, last: bool) -> None:
        self._job = self._job or SeparationJob(stream, None)
        self._job.last = last
        if last and self._last_update_sample != stream.latest_block.end:
            self._last_update_timer.reset()
        else:
            self._finish_job()

    def get_diagnostic_values(self) -> dict[str, object]:
        return super().get_diagnostic_values() | self._worker.get_diagnostic_values()

    def _make_config(self) -> PipelineConfig:
        parameters, method = self.parameters, self.parameters["method"]
        settings: Settings
        if method == "auto":
            settings = parameters.get_settings(FollowingSettings)
        else:
            settings = parameters.get_settings(OnlineWindowSettings, "sampler.")
        robot = Robot(noise=parameters["noise_profile"], noise_directions=parameters["noise_directions_deg"])
        separation = SeparationConfig(method, settings, online=True, ranges=parameters["ranges_deg"])
        return PipelineConfig(parameters["array"], robot, parameters["pair"], separation=separation)

    def _on_sources(self, message: Any) -> None:
        update = parse_update_message(message)
        if self._updates and update.sample < self._updates[-1].sample:  # a new stream has started
            self._updates.clear()
        self._last_update_sample = update.sample if message.last else None
        if not message.last:
            self._updates.append(update)
        if self._job and self._job.separator:
            self._worker.submit(self._job, None, self._pop_updates(self._job.stream))
        if self._job and self._job.last:  # the audio has ended, and the tracker is catching up
            if message.last:
                self._finish_job()
            else:
                self._last_update_timer.reset()

    def _pop_updates(self, stream: AudioStream) -> list[TrackerUpdate]:
        """Return the updates whose audio has arrived, with their samples counted from the start of `stream`."""
        updates = []
        while self._updates and self._updates[0].sample <= stream.latest_block.end:
            update = self._updates.popleft()
            updates.append(replace(update, sample=update.sample - stream.first_sample))
        return updates

    def _finish_job(self) -> None:
        self._last_update_timer.cancel()
        if self._job is not None:
            self._worker.finish(self._job)
            self._job = None


def main() -> None:
    """Run the node."""
    run_node(SeparatorNode)
