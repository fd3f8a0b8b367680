"""Publishes separated sources as `audio_common_msgs`, and under the topics of REP-155."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk
from bnp_audition.messages.audio_common import MGONZS13_AUDIO_TYPE, convert_to_int16
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.transport import LATCHED, RELIABLE, get_message_class, make_message

MIN_SPEECH_PROBABILITY = 0.5
"""A source below this probability is not a voice. One whose probability is unknown (NaN) is."""
_VOICES_NAMESPACE = "/humans/voices"
_VOICE_TIMEOUT_S = 30.0
_PORTAUDIO_INT16 = 8


def make_audio_common_message(message_type: str, header: Any, chunk: AudioChunk) -> Any:
    """Return the samples of `chunk` as 16-bit PCM in a message of `message_type`, with `header` if the type has one."""
    samples = convert_to_int16(chunk.samples)
    if message_type != MGONZS13_AUDIO_TYPE:
        return make_message(message_type, data=samples.view(np.uint8))
    info = make_message(
        "audio_common_msgs/AudioInfo", format=_PORTAUDIO_INT16, channels=1, rate=ONLINE_SAMPLE_RATE, chunk=len(samples)
    )
    data = make_message("audio_common_msgs/AudioData", int16_data=samples)
    audio = make_message("audio_common_msgs/Audio", audio_data=data, info=info)
    return make_message(message_type, header=header, audio=audio)


@dataclass
class _Voice:
    audio_publisher: Any
    is_speaking_publisher: Any
    last_active_time: float = 0.0


class Rep155Publisher:
    """Publishes a source as `voice_<id>` from when it is classified as speech until 30 s after its last audio.

    Args:
        node: The node that owns the publishers.
        audio_type: The message type of each voice's `audio` topic.
    """

    def __init__(self, node: AuditionNode, audio_type: str) -> None:
        self._node = node
        self._audio_type = audio_type
        self._tracked_publisher = self._create_publisher("hri_msgs/IdsList", "tracked", LATCHED)
        self._voices: dict[str, _Voice] = {}
        node.create_steady_timer(1.0, self._remove_expired_voices)

    def publish(self, header: Any, chunk: AudioChunk) -> None:
        """Publish `chunk` with `header` on its source's topics."""
        voice_id = f"voice_{chunk.source.id}"
        if voice_id not in self._voices:
            if chunk.source.speech_probability < MIN_SPEECH_PROBABILITY:
                return
            self._voices[voice_id] = _Voice(
                self._create_publisher(self._audio_type, f"{voice_id}/audio", RELIABLE),
                self._create_publisher("std_msgs/Bool", f"{voice_id}/is_speaking", LATCHED),
            )
            self._publish_voice_ids()
        voice = self._voices[voice_id]
        voice.last_active_time = time.monotonic()
        voice.audio_publisher.publish(make_audio_common_message(self._audio_type, header, chunk))
        voice.is_speaking_publisher.publish(make_message("std_msgs/Bool", data=not chunk.end_of_utterance))

    def _create_publisher(self, message_type: str, relative_topic: str, qos: Any) -> Any:
        return self._node.create_publisher(
            get_message_class(message_type), f"{_VOICES_NAMESPACE}/{relative_topic}", qos
        )

    def _remove_expired_voices(self) -> None:
        for voice_id, voice in list(self._voices.items()):
            if time.monotonic() > voice.last_active_time + _VOICE_TIMEOUT_S:
                del self._voices[voice_id]
                self._node.destroy_publisher(voice.audio_publisher)
                self._node.destroy_publisher(voice.is_speaking_publisher)
                self._publish_voice_ids()

    def _publish_voice_ids(self) -> None:
        message = make_message("hri_msgs/IdsList", ids=list(self._voices))
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._tracked_publisher.publish(message)
