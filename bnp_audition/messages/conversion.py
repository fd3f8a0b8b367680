"""Conversion between the package's ROS messages and its data types.

The nodes and the bag writer share these functions. Each passes its own `MessageFactory`.
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from bnp_audition.arrays.geometry import MAX_MICROPHONES, validate_sample_rate
from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk, TrackedSource, TrackerUpdate
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Audio

NS_PER_S = 1_000_000_000
DEFAULT_FRAME_ID = "microphone_array"
MAX_CHANNEL_COUNT = 64
_MAX_VALUES_PER_MESSAGE = 1 << 22  # samples × channels
_MAX_SOURCES_PER_MESSAGE = 64


class MessageFactory(Protocol):
    """A constructor of messages by type name, which hides the difference between rclpy and rosbags."""

    def __call__(self, message_type: str, /, **fields: Any) -> Any:
        """Return a message of `message_type`, such as `std_msgs/Header`. Numeric arrays in `fields` are NumPy's."""


def get_stamp_ns(message: Any) -> int:
    """Return the header stamp of `message` in nanoseconds."""
    return message.header.stamp.sec * NS_PER_S + message.header.stamp.nanosec


def make_header(make_message: MessageFactory, stamp_ns: int, frame_id: str) -> Any:
    """Return a `std_msgs/Header`.

    Args:
        make_message: The message factory.
        stamp_ns: The stamp in nanoseconds. A negative value is clamped to 0.
        frame_id: The name of the coordinate frame.
    """
    seconds, nanoseconds = divmod(max(stamp_ns, 0), NS_PER_S)
    stamp = make_message("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds)
    return make_message("std_msgs/Header", stamp=stamp, frame_id=frame_id)


def make_audio_message(
    make_message: MessageFactory, header: Any, rate: int, first_sample: int, block: Audio, last: bool = False
) -> Any:
    """Return an `AudioFrame` message.

    Args:
        make_message: The message factory.
        header: A header stamped with the time of the first sample.
        rate: Sample rate in Hz.
        first_sample: Index of the block's first sample in the stream.
        block: Audio of shape (samples, channels).
        last: Whether this is the final message of the stream.
    """
    return make_message(
        "bnp_audition/AudioFrame",
        header=header,
        sample_rate=rate,
        channels=block.shape[1],
        first_sample=first_sample,
        data=np.ascontiguousarray(block, np.float32).ravel(),
        last=last,
    )


def check_audio_format(rate: int, channel_count: int) -> None:
    """Raise `InputError` if a message's sample `rate`, in Hz, or its `channel_count` is not supported."""
    validate_sample_rate(rate)
    if not 0 < channel_count <= MAX_CHANNEL_COUNT:
        raise InputError(f"An audio message has {channel_count} channels; send 1 to {MAX_CHANNEL_COUNT}.")


def deinterleave_samples(values: Any, rate: int, channel_count: int) -> Audio:
    """Validate the audio of a message and return it with shape (samples, channels) and its dtype unchanged.

    Args:
        values: Interleaved samples, of shape (samples × channels,).
        rate: Sample rate in Hz, which is only validated.
        channel_count: Number of interleaved channels.
    """
    check_audio_format(rate, channel_count)
    if len(values) > _MAX_VALUES_PER_MESSAGE:
        raise InputError(f"An audio message has {len(values)} values; send at most {_MAX_VALUES_PER_MESSAGE}.")
    if len(values) % channel_count:
        raise InputError(
            f"An audio message has {len(values)} values for {channel_count} channels; "
            "send a multiple of the channel count."
        )
    return np.asarray(values).reshape(-1, channel_count)


def make_update_message(
    make_message: MessageFactory,
    header: Any,
    rate: int,
    update: TrackerUpdate,
    first_sample: int = 0,
    last: bool = False,
) -> Any:
    """Return a `SourceDirectionArray` message.

    Args:
        make_message: The message factory.
        header: A header stamped with the time of `update.sample`.
        rate: Sample rate of the tracker's input in Hz.
        update: The tracker update.
        first_sample: Stream index of the tracker's first input sample, which is added to `update.sample`.
        last: Whether this is the final message of the stream.
    """
    return make_message(
        "bnp_audition/SourceDirectionArray",
        header=header,
        sample=first_sample + update.sample,
        sources=[_make_source_message(make_message, source) for source in update.sources],
        sample_rate=rate,
        left_out=np.array(update.excluded_microphones, np.uint16),
        last=last,
    )


def parse_update_message(message: Any) -> TrackerUpdate:
    """Validate `message`, a `SourceDirectionArray`, and return it as a tracker update."""
    if len(message.sources) > _MAX_SOURCES_PER_MESSAGE:
        raise InputError(f"A message has {len(message.sources)} sources; send at most {_MAX_SOURCES_PER_MESSAGE}.")
    if len(message.left_out) > MAX_MICROPHONES:
        raise InputError(f"A message has {len(message.left_out)} entries in left_out; send at most {MAX_MICROPHONES}.")
    sources = tuple(_parse_source_message(source) for source in message.sources)
    return TrackerUpdate(message.sample, sources, tuple(int(index) for index in message.left_out))


def make_chunk_message(
    make_message: MessageFactory, header: Any, chunk: AudioChunk, first_sample: int = 0, last: bool = False
) -> Any:
    """Return a `SourceAudio` message.

    Args:
        make_message: The message factory.
        header: A header stamped with the time of the chunk's first sample.
        chunk: Separated audio at `ONLINE_SAMPLE_RATE`.
        first_sample: Stream index, at that rate, of the separator's first input sample. It is added to
            `chunk.first_sample`.
        last: Whether this is the final message of the stream.
    """
    audio_message = make_audio_message(
        make_message, header, ONLINE_SAMPLE_RATE, first_sample + chunk.first_sample, chunk.samples[:, None], last
    )
    return make_message(
        "bnp_audition/SourceAudio",
        header=header,
        source=_make_source_message(make_message, chunk.source),
        utterance=chunk.utterance,
        end_of_utterance=chunk.end_of_utterance,
        audio=audio_message,
    )


def parse_chunk_message(message: Any) -> AudioChunk:
    """Validate `message`, a `SourceAudio`, and return it as an audio chunk."""
    audio = message.audio
    if (audio.sample_rate, audio.channels) != (ONLINE_SAMPLE_RATE, 1):
        raise InputError(
            f"Separated audio has {audio.channels} channels at {audio.sample_rate} Hz, "
            f"expected 1 at {ONLINE_SAMPLE_RATE} Hz; check its publisher."
        )
    samples = deinterleave_samples(audio.data, ONLINE_SAMPLE_RATE, 1)[:, 0]
    source = _parse_source_message(message.source)
    return AudioChunk(source, message.utterance, audio.first_sample, samples, message.end_of_utterance)


def _make_source_message(make_message: MessageFactory, source: TrackedSource) -> Any:
    return make_message(
        "bnp_audition/SourceDirection",
        id=source.id,
        azimuth=math.radians(source.azimuth_deg),
        elevation=math.radians(source.elevation_deg),
        probability=source.probability,
        active=source.active,
        azimuth_std=math.radians(source.azimuth_std_deg),
        elevation_std=math.radians(source.elevation_std_deg),
        level_db=source.level_db,
        speech_probability=source.speech_probability,
        mirror_ambiguous=source.mirror_ambiguous,
    )


def _parse_source_message(message: Any) -> TrackedSource:
    if not math.isfinite(message.azimuth + message.elevation):
        raise InputError(
            f"Source {message.id} has azimuth {message.azimuth:g} and elevation {message.elevation:g}, "
            "expected finite angles; check its publisher."
        )
    return TrackedSource(
        id=message.id,
        azimuth_deg=math.degrees(message.azimuth),
        elevation_deg=math.degrees(message.elevation),
        probability=message.probability,
        active=message.active,
        azimuth_std_deg=math.degrees(message.azimuth_std),
        elevation_std_deg=math.degrees(message.elevation_std),
        level_db=message.level_db,
        speech_probability=message.speech_probability,
        mirror_ambiguous=message.mirror_ambiguous,
    )
