"""The `audio_bridge` node: converts `audio_common_msgs` to `audio`, and `separated` to `voice` and REP-155."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, TrackedSource
from bnp_audition.errors import InputError
from bnp_audition.messages.audio_common import (
    AUDIO_INFO_TYPE,
    AUDIO_TYPES,
    MGONZS13_AUDIO_TYPE,
    ROS_DRIVERS_AUDIO_TYPES,
    AudioFormat,
    MissingFormatError,
    decode_audio,
)
from bnp_audition.messages.conversion import (
    NS_PER_S,
    get_stamp_ns,
    make_audio_message,
    make_header,
    parse_chunk_message,
)
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.rep155 import MIN_SPEECH_PROBABILITY, Rep155Publisher, make_audio_common_message
from bnp_audition.nodes.common.transport import LATCHED, RELIABLE, get_message_class, make_message

_DISCOVERY_PERIOD_S = 0.2
_SOURCE_TIMEOUT_S = 2.0  # the end of the selected source's utterance may be lost
_RAW_TYPE = ROS_DRIVERS_AUDIO_TYPES[-1]  # AudioData, which has no header


class AudioBridgeNode(AuditionNode):
    """Two packages are named `audio_common_msgs`. The node detects which is in use, and needs neither to build."""

    def __init__(self) -> None:
        super().__init__("audio_bridge")
        parameters = self.parameters
        parameters.declare("input_topic", "", "The audio_common_msgs topic to convert, if any.", read_only=True)
        parameters.declare(
            "audio_format",
            "",
            "The input's format if no audio_info topic states it, such as 16000,6,S16LE.",
            parse=lambda text: AudioFormat.from_text(text) if text else None,
        )
        parameters.declare_frame_id()
        parameters.declare(
            "source_id",
            0,
            "The source to publish on `voice`. 0 selects a speaking source, until the end of its utterance.",
            limits=(0, 2**31),
        )
        parameters.declare("rep155", False, "Whether to publish every voice under /humans/voices too.", read_only=True)
        self._stated_format: AudioFormat | None = None
        self._published_sample_count = 0
        self._selected_source_id = 0
        self._selected_source_time = 0.0
        self._rep155_publisher: Rep155Publisher | None = None
        if parameters["input_topic"]:
            self._audio_publisher = self.add_output("bnp_audition/AudioFrame", "audio")
            self._discovery_timer = self.create_steady_timer(_DISCOVERY_PERIOD_S, self._discover_input_type)
        with self.diagnostics.catch_input_errors():
            self._create_voice_publishers()

    def _discover_input_type(self) -> None:
        topic = self.parameters["input_topic"]
        publishers = self.get_publishers_info_by_topic(topic)
        if not publishers:
            return
        message_type = publishers[0].topic_type
        with self.diagnostics.catch_input_errors():
            if message_type not in AUDIO_TYPES:
                raise InputError(f"Expected input_topic {topic} to carry audio_common_msgs audio, got {message_type}.")
            _require_message_type(message_type)
            self._discovery_timer.cancel()
            if message_type != MGONZS13_AUDIO_TYPE:
                namespace, separator, _ = topic.rpartition("/")
                for qos in (LATCHED, RELIABLE):  # one driver version latches its info, and another repeats it
                    self.add_input(AUDIO_INFO_TYPE, f"{namespace}{separator}audio_info", self._on_audio_info, qos)
            self.add_input(message_type, topic, self._on_input_audio)

    def _on_audio_info(self, message: Any) -> None:
        self._stated_format = None  # an unsupported new format must not leave the previous one in effect
        self._stated_format = AudioFormat.from_info(message)

    def _on_input_audio(self, message: Any) -> None:
        try:
            block, rate = decode_audio(message, self.parameters["audio_format"] or self._stated_format)
        except MissingFormatError as error:
            raise InputError(f"{error}; set the parameter audio_format, such as 16000,6,S16LE.") from error
        stamp_ns = get_stamp_ns(message) if hasattr(message, "header") else 0
        stamp_ns = stamp_ns or self.get_clock().now().nanoseconds - len(block) * NS_PER_S // rate
        header = make_header(make_message, stamp_ns, self.parameters["frame_id"])
        self._audio_publisher.publish(
            make_audio_message(make_message, header, rate, self._published_sample_count, block)
        )
        self._published_sample_count += len(block)

    def _create_voice_publishers(self) -> None:
        self._voice_type = MGONZS13_AUDIO_TYPE if _is_installed(MGONZS13_AUDIO_TYPE) else _RAW_TYPE
        _require_message_type(self._voice_type)
        self._voice_publisher = self.add_output(self._voice_type, "voice")
        if self._voice_type == _RAW_TYPE:
            info = make_message(
                AUDIO_INFO_TYPE,
                channels=1,
                sample_rate=ONLINE_SAMPLE_RATE,
                sample_format="S16LE",
                bitrate=16 * ONLINE_SAMPLE_RATE,
                coding_format="wave",
            )
            self.create_publisher(get_message_class(AUDIO_INFO_TYPE), "voice_info", LATCHED).publish(info)
        self.add_input("bnp_audition/SourceAudio", "separated", self._on_separated)
        if self.parameters["rep155"]:
            _require_message_type("hri_msgs/IdsList")
            self._rep155_publisher = Rep155Publisher(self, self._voice_type)

    def _on_separated(self, message: Any) -> None:
        chunk = parse_chunk_message(message)
        if not chunk.source.id or not np.isfinite(chunk.samples).all():
            return
        if self._rep155_publisher:
            self._rep155_publisher.publish(message.header, chunk)
        if self._is_selected(chunk.source):
            self._selected_source_id = 0 if chunk.end_of_utterance else chunk.source.id
            self._selected_source_time = time.monotonic()
            self._voice_publisher.publish(make_audio_common_message(self._voice_type, message.header, chunk))

    def _is_selected(self, source: TrackedSource) -> bool:
        if self.parameters["source_id"]:
            return source.id == self.parameters["source_id"]
        if source.id == self._selected_source_id:
            return True
        is_idle = not self._selected_source_id or time.monotonic() > self._selected_source_time + _SOURCE_TIMEOUT_S
        return is_idle and not source.speech_probability < MIN_SPEECH_PROBABILITY


def _is_installed(message_type: str) -> bool:
    try:
        return bool(get_message_class(message_type))
    except (AttributeError, ImportError):
        return False


def _require_message_type(message_type: str) -> None:
    if not _is_installed(message_type):
        raise InputError(f"The message type {message_type} is not installed; install its package, and source it.")


def main() -> None:
    """Run the node."""
    run_node(AudioBridgeNode)
