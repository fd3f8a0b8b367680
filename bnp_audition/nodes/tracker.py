"""The `tracker` node: subscribes to `audio`, `odom` and `imu`, and publishes `sources`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from bnp_audition.arrays.channel_faults import describe_faults
from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.messages.conversion import NS_PER_S, get_stamp_ns, make_update_message
from bnp_audition.motion.ego_motion import compute_yaw, validate_mounting
from bnp_audition.nodes.common.audio_consumer import AudioConsumerNode, AudioStream
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.parameters import parse_sectors
from bnp_audition.nodes.common.transport import BEST_EFFORT, make_message
from bnp_audition.pipeline.channel_monitor import MonitoredTracker
from bnp_audition.pipeline.config import PipelineConfig, Robot, TrackingConfig
from bnp_audition.pipeline.factory import StageFactory, make_online_motion
from bnp_audition.settings import Settings, TrackMethod
from bnp_audition.tracking.music.model_file import load_model
from bnp_audition.tracking.music.tracker import MusicTrackerSettings
from bnp_audition.tracking.onset.tracker import TrackerSettings
from bnp_audition.tracking.stereo import StereoSettings
from bnp_audition.utils.array_types import Audio

_PARAMETERS_WITHOUT_RESTART = {"hold_s", "keep_s", "exclude_deg"}


class TrackerNode(AudioConsumerNode):
    """Runs the pipeline's tracker as the node `name`, with `default_pair` as the default of the parameter `pair`."""

    def __init__(self, name: str = "tracker", default_pair: str = "") -> None:
        super().__init__(name)
        parameters = self.parameters
        parameters.declare_array()
        parameters.declare_method(TrackMethod)
        parameters.declare_pair(default_pair)
        parameters.declare_numbers(
            "mount_rpy_deg", "The roll, pitch and yaw of the array on the robot.", _parse_mounting, "0,0,0"
        )
        parameters.declare_numbers(
            "exclude_deg",
            "FROM,TO of each counterclockwise azimuth range in which no source is reported.",
            parse_sectors,
        )
        parameters.declare(
            "period_s",
            0.0,
            "The minimum time between messages. 0 selects 48 ms at 16 kHz, and otherwise no minimum.",
            limits=(0, 1),
        )
        parameters.declare_noise_profile()
        parameters.declare(
            "model", "", "A trained model for the method music.", parse=lambda path: load_model(path) if path else None
        )
        parameters.declare_settings(TrackerSettings)
        parameters.declare_settings(MusicTrackerSettings, "music.")
        parameters.declare_settings(StereoSettings, "stereo.")
        self._source_ids = itertools.count(1)  # shared by all streams, so that no id is reused
        self._motion = make_online_motion()
        self._tracker: MonitoredTracker | None = None
        self._microphones: list[int] = []
        self._sources_publisher = self.add_output("bnp_audition/SourceDirectionArray", "sources")
        self.add_input("nav_msgs/Odometry", "odom", self._on_odometry, BEST_EFFORT)
        self.add_input("sensor_msgs/Imu", "imu", self._on_imu, BEST_EFFORT)

    def configure_node(self) -> None:
        """Compile the kernels, by processing noise."""
        factory = StageFactory(self._make_config(), 16_000)
        has_playback = factory.config.array.playback_channel is not None
        noise = np.random.default_rng(0).standard_normal((16_000, len(factory.array) + has_playback))
        factory.make_tracker(motion=factory.resolve_motion(self._motion), playback=has_playback).process(noise)

    def on_parameters_changed(self, names: set[str]) -> None:
        if names - _PARAMETERS_WITHOUT_RESTART:
            self.request_restart()
        elif self._tracker:
            self._tracker.update_settings(self.parameters.get_settings(TrackerSettings), self.parameters["exclude_deg"])

    def begin_stream(self, stream: AudioStream) -> None:
        factory = StageFactory(self._make_config(), stream.rate)
        self._motion.set_mounting(factory.config.robot.mount_rpy_deg)
        self._microphones = factory.microphones
        self._selector = factory.make_channel_selector(stream.channel_count, playback=True)
        self._tracker = factory.make_tracker(
            motion=self._motion, playback=self._selector.has_playback, ids=self._source_ids
        )

    def process_block(self, stream: AudioStream, block: Audio) -> None:
        assert self._tracker is not None
        self._motion.set_start_time(stream.get_stamp_ns(0) / NS_PER_S)
        for update in self._tracker.process(self._selector.process(block)):
            self._publish_update(stream, update)

    def end_stream(self, stream: AudioStream, last: bool) -> None:
        self._tracker = None
        if last:
            self._publish_update(stream, TrackerUpdate(stream.sample_count, ()), last=True)
            self.progress.publish_end()

    def get_diagnostic_values(self) -> dict[str, object]:
        faults = self._tracker.fault_detector.faults if self._tracker else ()
        for description in describe_faults(faults, self._microphones):
            self.diagnostics.report_warning(description)
        if self._tracker and self._tracker.unusable_reason:
            self.diagnostics.report_error(self._tracker.unusable_reason)
        summary = ", ".join(f"{self._microphones[fault.microphone]} {fault.kind}" for fault in faults)
        return {"channel health": summary or "good", **super().get_diagnostic_values()}

    def _make_config(self) -> PipelineConfig:
        parameters, method = self.parameters, self.parameters["method"]
        settings: Settings
        if method == "auto":
            settings = parameters.get_settings(TrackerSettings)
        elif method == "music":
            settings = parameters.get_settings(MusicTrackerSettings, "music.")
        else:
            settings = parameters.get_settings(StereoSettings, "stereo.")
        robot = Robot(
            mount_rpy_deg=parameters["mount_rpy_deg"],
            noise=parameters["noise_profile"],
            excluded=parameters["exclude_deg"],
        )
        tracking = TrackingConfig(method, settings, parameters["model"], parameters["period_s"] or None)
        return PipelineConfig(parameters["array"], robot, parameters["pair"], tracking=tracking)

    def _publish_update(self, stream: AudioStream, update: TrackerUpdate, last: bool = False) -> None:
        header = stream.make_header(update.sample)
        self._sources_publisher.publish(
            make_update_message(make_message, header, stream.rate, update, stream.first_sample, last)
        )

    def _on_odometry(self, message: Any) -> None:
        pose = message.pose.pose
        time_s = get_stamp_ns(message) / NS_PER_S
        self._motion.add_pose(time_s, pose.position.x, pose.position.y, compute_yaw(pose.orientation))

    def _on_imu(self, message: Any) -> None:
        self._motion.add_yaw_rate(get_stamp_ns(message) / NS_PER_S, message.angular_velocity.z)


def _parse_mounting(rpy_deg: list[float]) -> list[float]:
    validate_mounting(rpy_deg)
    return rpy_deg


def main() -> None:
    """Run the node."""
    run_node(TrackerNode)
