"""The `player` node: publishes a sound file or a bag on `audio` and `odom`, without losing a message."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np
from rclpy.duration import Duration

from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import NS_PER_S, make_audio_message, make_header
from bnp_audition.messages.timing import get_block_size
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.flow_control import END_OF_STREAM, PROGRESS_TOPIC, READY
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.transport import LATCHED_FROM_MANY, make_message
from bnp_audition.readers.dispatch import open_recording
from bnp_audition.readers.odometry import load_poses
from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Array, Audio

_MAX_LEAD_S = 2.0  # how far the player may run ahead of its slowest consumer
_ODOMETRY_LEAD_S = 0.2  # how far each pose is published ahead of its audio
_MAX_CATCH_UP_S = 0.5  # after a longer stall, the schedule is shifted instead of caught up
_START_TIMEOUT_S = 60.0  # enough for the consumers to compile their kernels
_DISCOVERY_DELAY_S = 1.0  # without `consumers`, how long further subscribers get to connect after the first
_IDLE_PERIOD_S = 0.05
_MIN_PERIOD_S = 0.005
_REOPEN_PERIOD_S = 1.0
_MAX_BLOCKS_PER_CALLBACK = 32
_BLOCKS_PER_READ = 16


class _Playback:
    """The position in `recording`, which is read in blocks of `block_size` samples, and its `poses` if it has any."""

    def __init__(self, recording: Recording, poses: Array | None, block_size: int) -> None:
        self.recording = recording
        self.block_size = block_size
        self.position = 0
        self.start_stamp_ns: int | None = None
        self.due_time = 0.0
        self.has_ended = False
        self.has_failed = False
        self._blocks = (
            part[start : start + block_size]
            for part in recording.read_blocks(_BLOCKS_PER_READ * block_size)
            for start in range(0, len(part), block_size)
        )
        self._pose_columns = None
        if poses is not None:
            self._pose_columns = np.column_stack([poses[:, :3], np.unwrap(np.radians(poses[:, 3]))]).T.copy()

    @property
    def position_s(self) -> float:
        return self.position / self.recording.rate

    def read_block(self) -> Audio | None:
        """Return the next block, of shape (samples, channels), or None at the end."""
        return next(self._blocks, None)

    def interpolate_pose(self, time_s: float) -> list[float] | None:
        """Return x (m), y (m) and yaw (rad) at `time_s`, or None if the odometry does not cover that time."""
        if self._pose_columns is None:
            return None
        times_s, *columns = self._pose_columns
        if not times_s[0] <= time_s <= times_s[-1] + _ODOMETRY_LEAD_S:
            return None
        return [float(np.interp(time_s, times_s, column)) for column in columns]


class PlayerNode(AuditionNode):
    """Plays at a multiple of real time, waits for the consumers that report on `progress`, and exits at the end."""

    def __init__(self) -> None:
        super().__init__("player")
        parameters = self.parameters
        parameters.declare("file", "", "The sound file or bag to play.")
        parameters.declare("odometry", "", "A CSV table of time,x,y,yaw_deg. By default, a bag's odometry.")
        parameters.declare("topic", "", "The audio topic, in a bag that has several.")
        parameters.declare("audio_format", "", "The format of a bag that does not state it, such as 16000,6,S16LE.")
        parameters.declare_frame_id()
        parameters.declare(
            "speed", 1.0, "The multiple of real time. 0 is as fast as the consumers can process.", limits=(0, 1000)
        )
        parameters.declare_block_duration()
        parameters.declare(
            "give_up", False, "Whether to exit with status 2 on an invalid file instead of retrying.", read_only=True
        )
        self._playback: _Playback | None = None
        self._consumer_positions_s: dict[str, float] = {}
        self._connected_time: float | None = None
        self._created_time = time.monotonic()
        self._audio_publisher = self.add_output("bnp_audition/AudioFrame", "audio")
        self._odometry_publisher = self.add_output("nav_msgs/Odometry", "odom")
        self.add_input("diagnostic_msgs/KeyValue", PROGRESS_TOPIC, self._on_progress, LATCHED_FROM_MANY)
        self._timer = self.create_steady_timer(_IDLE_PERIOD_S, self._on_timer)
        self._timer.cancel()

    def configure_node(self) -> None:
        self._playback = None
        self._consumer_positions_s.clear()
        self._open_file()

    def start_processing(self) -> None:
        self._restart_timer()

    def stop_processing(self) -> None:
        self._timer.cancel()

    def on_parameters_changed(self, names: set[str]) -> None:
        if self.is_active:
            self._restart_timer()

    def get_diagnostic_values(self) -> dict[str, object]:
        known_nodes = {*self.get_node_names(), *self.parameters["consumers"]}
        positions_s = {name: time_s for name, time_s in self._consumer_positions_s.items() if name in known_nodes}
        self._consumer_positions_s = positions_s
        played_s = self._playback.position_s if self._playback else 0.0
        if not played_s and time.monotonic() > self._created_time + _START_TIMEOUT_S:
            self.diagnostics.report_warning(
                "Playback has not started; check that the consumers run and subscribe with a volatile QoS."
            )
        return {
            "played (s)": round(played_s, 3),
            "slowest consumer": min(positions_s, key=positions_s.__getitem__, default="none"),
        }

    def _open_file(self) -> None:
        parameters = self.parameters
        try:
            if not parameters["file"]:
                raise InputError("The parameter file is not set; give a sound file or a bag.")
            recording = open_recording(
                parameters["file"], topic=parameters["topic"] or None, audio_format=parameters["audio_format"] or None
            )
            poses = load_poses(recording, parameters["odometry"] or None)
        except InputError:
            if parameters["give_up"]:
                self.exit_status = 2
            raise
        self._playback = _Playback(recording, poses, get_block_size(recording.rate, parameters["block_s"]))

    def _get_block_period_s(self, playback: _Playback) -> float:
        speed = self.parameters["speed"]
        return playback.block_size / playback.recording.rate / speed if speed else 0.0

    def _restart_timer(self) -> None:
        """Set the timer's period for the current phase. During playback, each tick is when a block is due."""
        playback = self._playback
        if playback is None:
            period_s = _REOPEN_PERIOD_S
        elif playback.start_stamp_ns is None or playback.has_ended:
            period_s = _IDLE_PERIOD_S
        else:
            playback.due_time = time.monotonic() + self._get_block_period_s(playback)
            period_s = max(self._get_block_period_s(playback), _MIN_PERIOD_S)
        self._timer.timer_period_ns = math.ceil(period_s * NS_PER_S)
        self._timer.reset()

    def _on_timer(self) -> None:
        playback = self._playback
        with self.diagnostics.catch_input_errors():
            if playback is None:
                self._open_file()
                self._restart_timer()
            elif playback.start_stamp_ns is None:
                if self._are_subscribers_connected():
                    self._start_playback(playback)
            elif not playback.has_ended:
                self._publish_due_blocks(playback)
            elif not any(map(math.isfinite, self._consumer_positions_s.values())):
                self._audio_publisher.wait_for_all_acked(Duration(seconds=2))
                self.exit_status = 2 if playback.has_failed and self.parameters["give_up"] else 0

    def _on_progress(self, message: Any) -> None:
        playback = self._playback
        if playback is None or playback.start_stamp_ns is None:  # a latched value belongs to an earlier stream
            self._consumer_positions_s[message.key] = 0.0
        elif message.value == END_OF_STREAM:
            self._consumer_positions_s[message.key] = math.inf
        elif message.value == READY:
            self._admit_consumer(playback, message.key)
        elif message.value.replace(".", "", 1).isdecimal():
            self._consumer_positions_s[message.key] = float(message.value)

    def _admit_consumer(self, playback: _Playback, name: str) -> None:
        """Continue from the current position, since the consumer `name` has not received the earlier audio."""
        positions_s = self._consumer_positions_s
        if name in positions_s:  # it was reactivated, and the nodes downstream of it have the same gap
            playback.due_time = time.monotonic() + _DISCOVERY_DELAY_S
            for consumer, position_s in positions_s.items():
                positions_s[consumer] = max(position_s, playback.position_s)
        positions_s[name] = math.inf if playback.has_ended else playback.position_s

    def _are_subscribers_connected(self) -> bool:
        consumers = self.parameters["consumers"]
        have_all_reported = self._consumer_positions_s.keys() >= consumers
        if not (have_all_reported and self._audio_publisher.get_subscription_count() and self.are_outputs_matched()):
            return False
        self._connected_time = self._connected_time or time.monotonic()
        return bool(consumers) or time.monotonic() >= self._connected_time + _DISCOVERY_DELAY_S

    def _start_playback(self, playback: _Playback) -> None:
        self.get_logger().info(f"Playing {playback.recording.name}.")
        playback.start_stamp_ns = self.get_clock().now().nanoseconds
        self._restart_timer()
        for time_s in np.arange(0, _ODOMETRY_LEAD_S, playback.block_size / playback.recording.rate).tolist():
            self._publish_pose(playback, time_s)

    def _publish_due_blocks(self, playback: _Playback) -> None:
        rate = playback.recording.rate
        max_position_s = min(self._consumer_positions_s.values(), default=math.inf) + _MAX_LEAD_S
        playback.due_time = max(playback.due_time, time.monotonic() - _MAX_CATCH_UP_S)
        for _ in range(_MAX_BLOCKS_PER_CALLBACK):
            if time.monotonic() < playback.due_time or playback.position_s > max_position_s:
                return
            try:
                block = playback.read_block()
            except InputError as error:  # the file is truncated or corrupt, and the stream still needs its end
                self.diagnostics.report_error(str(error))
                block, playback.has_failed = None, True
            if block is None:
                self._publish_block(playback, np.zeros((0, playback.recording.channel_count), np.float32), last=True)
                playback.has_ended = True
                self._restart_timer()
                return
            # One pose for each block keeps the two topics in step at any speed.
            self._publish_pose(playback, (playback.position + playback.block_size) / rate + _ODOMETRY_LEAD_S)
            self._publish_block(playback, block, last=False)
            playback.position += len(block)
            playback.due_time += self._get_block_period_s(playback)

    def _publish_block(self, playback: _Playback, block: Audio, last: bool) -> None:
        rate, position = playback.recording.rate, playback.position
        stamp_ns = (playback.start_stamp_ns or 0) + position * NS_PER_S // rate
        header = make_header(make_message, stamp_ns, self.parameters["frame_id"])
        self._audio_publisher.publish(make_audio_message(make_message, header, rate, position, block, last))

    def _publish_pose(self, playback: _Playback, time_s: float) -> None:
        if (pose_values := playback.interpolate_pose(time_s)) is None:
            return
        header = make_header(make_message, (playback.start_stamp_ns or 0) + round(time_s * NS_PER_S), "odom")
        message = make_message("nav_msgs/Odometry", header=header, child_frame_id="base_link")
        pose = message.pose.pose
        pose.position.x, pose.position.y, yaw = pose_values
        pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
        self._odometry_publisher.publish(message)


def main() -> None:
    """Run the node."""
    run_node(PlayerNode)
