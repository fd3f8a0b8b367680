"""The base class of the nodes that subscribe to `audio`. It turns the messages into contiguous streams."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import NS_PER_S, deinterleave_samples, get_stamp_ns, make_header
from bnp_audition.messages.gap_policy import AudioBlock, GapFiller
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.flow_control import ProgressPublisher
from bnp_audition.nodes.common.transport import make_message
from bnp_audition.readers.recording import validate_samples
from bnp_audition.utils.array_types import Audio

_AUDIO_TIMEOUT_S = 2.0
_MAX_FIRST_SAMPLE = 2**62
_MAX_STAMP_NS = 2**31 * NS_PER_S - 1


@dataclass
class AudioStream:
    """A contiguous stream of audio. A position in it counts samples from its start.

    Attributes:
        first_sample: The publisher's sample count at the start of the stream.
        frame_id: The coordinate frame of the array.
        latest_block: The block that arrived last. Stamps derive from it, so that they follow the publisher's clock.
    """

    first_sample: int
    frame_id: str
    latest_block: AudioBlock

    @property
    def rate(self) -> int:
        return self.latest_block.rate

    @property
    def channel_count(self) -> int:
        return self.latest_block.audio.shape[1]

    @property
    def sample_count(self) -> int:
        return self.latest_block.end - self.first_sample

    def get_stamp_ns(self, position: int) -> int:
        """Return the stamp of the sample at `position`, in nanoseconds."""
        return min(self.latest_block.get_stamp_ns(self.first_sample + position), _MAX_STAMP_NS)

    def make_header(self, position: int) -> Any:
        """Return a header with the stamp of the sample at `position`."""
        return make_header(make_message, self.get_stamp_ns(position), self.frame_id)


class AudioConsumerNode(AuditionNode, ABC):
    """Calls `begin_stream`, `process_block` for each block, and `end_stream`, for each stream on `audio`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.progress = ProgressPublisher(self)
        self._gap_filler = GapFiller()
        self._stream: AudioStream | None = None
        self._rejection_reason: str | None = None
        self._restart_requested = False
        self._last_message_time = 0.0
        self._delay_s = 0.0
        self._processing_s = 0.0
        self._processed_audio_s = 0.0
        self.add_input("bnp_audition/AudioFrame", "audio", self._on_audio)

    @abstractmethod
    def begin_stream(self, stream: AudioStream) -> None:
        """Create the stages for `stream`. After an `InputError`, its blocks are dropped, but `end_stream` is called."""

    @abstractmethod
    def process_block(self, stream: AudioStream, block: Audio) -> None:
        """Process the next `block` of `stream`, which has shape (samples, channels)."""

    @abstractmethod
    def end_stream(self, stream: AudioStream, last: bool) -> None:
        """Flush the stages of `stream`. `last` is true if the publisher has marked the end of its audio."""

    def request_restart(self) -> None:
        """Start a new stream at the next block, so that new parameter values apply."""
        self._restart_requested = True

    def report_progress(self, stream: AudioStream) -> None:
        """Publish that all received audio of `stream` is processed."""
        self.progress.publish_position(stream.latest_block.end / stream.rate)

    def start_processing(self) -> None:
        self._gap_filler = GapFiller()  # audio that was published while the node was inactive does not count as lost
        self._last_message_time = time.monotonic() + _AUDIO_TIMEOUT_S  # allow for discovery
        self.progress.publish_ready()

    def stop_processing(self) -> None:
        self._close_stream(last=False)

    def get_diagnostic_values(self) -> dict[str, object]:
        if time.monotonic() - self._last_message_time > _AUDIO_TIMEOUT_S and not self.progress.is_flow_controlled():
            self.diagnostics.report_warning("No audio is arriving; check that a node publishes on `audio`.")
        real_time_factor = self._processing_s / (self._processed_audio_s or 1)
        self._processing_s = self._processed_audio_s = 0.0
        return {
            "lost audio (s)": round(self._gap_filler.lost_s, 3),
            "late or repeated frames": self._gap_filler.dropped_block_count,
            "restarts": self._gap_filler.restart_count,
            "delay (s)": round(self._delay_s, 3),
            "real-time factor": round(real_time_factor, 4),
        }

    def _on_audio(self, message: Any) -> None:
        self._last_message_time = time.monotonic()
        previous_lost_s = self._gap_filler.lost_s
        for block in self._gap_filler.process(self._parse_message(message)):
            self._handle_block(block, message.header.frame_id)
        self._processing_s += time.monotonic() - self._last_message_time
        if (lost_s := self._gap_filler.lost_s) > previous_lost_s:
            self.diagnostics.report_warning(
                f"Audio was lost in transport, {lost_s:.2f} s in total; check the CPU load and the network."
            )
        if self._rejection_reason:
            raise InputError(self._rejection_reason)

    def _parse_message(self, message: Any) -> AudioBlock:
        """Return the message's block. Invalid samples become silence, so that time advances and `last` is kept."""
        if message.last and not message.channels and self._stream:
            latest = self._stream.latest_block
            return AudioBlock(latest.get_stamp_ns(latest.end), latest.rate, latest.end, latest.audio[:0], last=True)
        if message.first_sample > _MAX_FIRST_SAMPLE:
            raise InputError(f"A message has first_sample {message.first_sample}; count from the stream's start.")
        audio = deinterleave_samples(message.data, message.sample_rate, message.channels)
        block = AudioBlock(get_stamp_ns(message), message.sample_rate, message.first_sample, audio, message.last)
        with self.diagnostics.catch_input_errors():
            validate_samples(audio, "The audio", block.first_sample / block.rate, block.rate)
            return block
        return replace(block, audio=np.zeros_like(audio))

    def _handle_block(self, block: AudioBlock, frame_id: str) -> None:
        if block.starts_stream or self._restart_requested:
            self._close_stream(last=False)
        stream = self._stream or self._open_stream(block, frame_id)
        stream.latest_block = block
        if self._rejection_reason is None:
            self.process_block(stream, block.audio)
        self._processed_audio_s += len(block.audio) / block.rate
        self._delay_s = (self.get_clock().now().nanoseconds - block.get_stamp_ns(block.end)) / NS_PER_S
        self.report_progress(stream)
        if block.last:
            self._close_stream(last=True)

    def _open_stream(self, block: AudioBlock, frame_id: str) -> AudioStream:
        self._stream = AudioStream(block.first_sample, frame_id, block)
        self._rejection_reason = None
        self._restart_requested = False
        try:
            self.begin_stream(self._stream)
        except InputError as error:
            self._rejection_reason = str(error)
        return self._stream

    def _close_stream(self, last: bool) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            self.end_stream(stream, last)
