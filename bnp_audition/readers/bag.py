"""Reading a bag (MCAP, sqlite3 or ROS 1) as a recording, with its odometry."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bnp_audition.dsp.buffers import AudioQueue
from bnp_audition.errors import InputError
from bnp_audition.messages import audio_common
from bnp_audition.messages.audio_common import AudioFormat, MissingFormatError
from bnp_audition.messages.conversion import DEFAULT_FRAME_ID, NS_PER_S, deinterleave_samples, get_stamp_ns
from bnp_audition.messages.gap_policy import MAX_FILLED_GAP_S, AudioBlock, GapFiller
from bnp_audition.messages.typestore import make_typestore
from bnp_audition.motion.ego_motion import compute_yaw
from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Array, Audio
from bnp_audition.utils.optional_imports import import_optional

_AUDIO_FRAME_TYPE = "bnp_audition/msg/AudioFrame"
_ODOMETRY_TYPE = "nav_msgs/msg/Odometry"
_MAX_GAP_S = 3600  # a bag with a longer gap is rejected, since a corrupt first_sample could mean years of silence
_PROBE_BLOCK_COUNT = 16  # blocks decoded to estimate the mean block size


def is_bag(path: Path) -> bool:
    """Return whether `path` is a directory or has the suffix of a bag file."""
    return path.is_dir() or path.suffix.lower() in (".bag", ".mcap", ".db3")


def open_bag(path: Path, topic: str | None, audio_format: AudioFormat | None) -> Recording:
    """Return one audio topic of a bag as a recording.

    A recording has a single timeline, so every gap is rendered as silence and later samples keep their true times.

    Args:
        path: A ROS 2 bag directory, its `.mcap` or `.db3` file, or a ROS 1 `.bag` file.
        topic: The audio topic. None selects the only one, or else the one named `audio`.
        audio_format: The format of ros-drivers' audio messages. None reads it from an `AudioInfo` topic.

    Raises:
        InputError: The bag is unreadable, changes its audio format, or has a gap of over one hour. A fault that
            opening does not reach is raised by `Recording.read_blocks`.
    """
    with _open_reader(path) as reader:
        connections = _select_audio_connections(path, reader, topic)
        topic = connections[0].topic
        audio_format = audio_format or _read_audio_format(reader, connections[0])
        try:
            probe_blocks = list(itertools.islice(_decode_blocks(reader, connections, audio_format), _PROBE_BLOCK_COUNT))
        except MissingFormatError as error:
            raise InputError(f"{path}: {error}; pass them as in `--audio-format 16000,6,S16LE`.") from error
        first_block = probe_blocks[0]
        channel_count = first_block.audio.shape[1]

        message_count = sum(connection.msgcount for connection in connections)
        length = round(message_count * np.mean([len(block.audio) for block in probe_blocks]))
        if reader.duration / NS_PER_S > length / first_block.rate + MAX_FILLED_GAP_S:
            # The bag may have long gaps. Counting includes them, and rejects an excessive one before any processing.
            blocks = _apply_gap_policy(path, _decode_blocks(reader, connections, audio_format), first_block)
            length = sum(block.skipped_sample_count + len(block.audio) for block in blocks)

        _, first_message = next(_read_messages(reader, connections))
        frame_id = first_message.header.frame_id if hasattr(first_message, "header") else ""
        poses = _read_poses(reader, first_block.stamp_ns, use_header_stamps=_has_stamp(first_message))

    def read_blocks(block_size: int) -> Iterator[Audio]:
        with _open_reader(path) as reader:
            blocks = _decode_blocks(reader, _select_audio_connections(path, reader, topic), audio_format)
            yield from _render_timeline(_apply_gap_policy(path, blocks, first_block), channel_count, block_size)

    return Recording(
        name=str(path),
        rate=first_block.rate,
        channel_count=channel_count,
        sample_count=length,
        read_blocks=read_blocks,
        poses=poses,
        start_ns=first_block.stamp_ns,
        frame_id=frame_id or DEFAULT_FRAME_ID,
    )


def _apply_gap_policy(path: Path, blocks: Iterable[AudioBlock], first_block: AudioBlock) -> Iterator[AudioBlock]:
    """Yield the output of a `GapFiller` for `blocks`. Reject a format change, or a gap of over `_MAX_GAP_S`."""
    gap_filler = GapFiller()
    sample_count = 0
    for received in blocks:
        if not received.has_same_format(first_block):
            raise InputError(
                f"The audio in {path} changes from {first_block.audio.shape[1]} channels at {first_block.rate} Hz "
                f"to {received.audio.shape[1]} at {received.rate} Hz after {sample_count / first_block.rate:.1f} s; "
                "split the bag at that time."
            )
        for block in gap_filler.process(received):
            gap_s = block.skipped_sample_count / block.rate
            if gap_s > _MAX_GAP_S:
                raise InputError(
                    f"The audio in {path} has a gap of {gap_s:.1f} s after {sample_count / block.rate:.1f} s, "
                    f"expected at most {_MAX_GAP_S} s; split the bag at that time, or check first_sample."
                )
            sample_count += block.skipped_sample_count + len(block.audio)
            yield block


def _render_timeline(blocks: Iterable[AudioBlock], channel_count: int, block_size: int) -> Iterator[Audio]:
    """Yield the audio of `blocks`, `block_size` samples at a time, with silence in place of skipped samples."""
    queue = AudioQueue(channel_count)
    for block in blocks:
        silence = _generate_silence(block.skipped_sample_count, channel_count, block_size)
        for audio in itertools.chain(silence, [block.audio]):
            queue.append_block(audio)
            while len(queue) >= block_size:
                yield queue.pop_samples(block_size)
    if len(queue):
        yield queue.pop_samples(block_size)


def _generate_silence(sample_count: int, channel_count: int, block_size: int) -> Iterator[Audio]:
    """Yield `sample_count` zero samples in blocks of at most `block_size`, so that memory use stays bounded."""
    for start in range(0, sample_count, block_size):
        yield np.zeros((min(block_size, sample_count - start), channel_count), np.float32)


@contextmanager
def _open_reader(path: Path) -> Iterator[Any]:
    """Open a rosbags reader. Any error raised while it is open is converted to `InputError`."""
    highlevel = import_optional("rosbags.highlevel")
    if not path.exists():
        raise InputError(f"{path} cannot be read (No such file or directory); check the path.")
    if path.is_dir() and not (path / "metadata.yaml").exists():
        raise InputError(
            f"{path} is a directory without metadata.yaml; give a bag, its .mcap or .db3 file, or a sound file."
        )
    try:
        reader = highlevel.AnyReader([path], default_typestore=make_typestore(audio_common.ROS_DRIVERS_DEFINITIONS))
        with reader:
            recorded_types = {connection.msgtype for connection in reader.connections}
            if audio_common.MGONZS13_AUDIO_TYPE in recorded_types - reader.typestore.types.keys():
                reader.typestore = make_typestore(audio_common.MGONZS13_DEFINITIONS)
            yield reader
    except InputError:
        raise
    except Exception as error:  # each storage backend and codec of rosbags raises its own exception types
        raise InputError(f"{path} cannot be read as a bag ({error}); repair it, or give another.") from error


def _list_connections(reader: Any, message_type: str) -> list[Any]:
    """Return the connections that have at least one message of `message_type`."""
    return [
        connection for connection in reader.connections if connection.msgtype == message_type and connection.msgcount
    ]


def _select_audio_connections(path: Path, reader: Any, topic: str | None) -> list[Any]:
    """Return the connections of `topic`. For None, choose among the topics of the most preferred message type."""
    connections = [
        connection
        for message_type in (_AUDIO_FRAME_TYPE, *audio_common.AUDIO_TYPES)
        for connection in _list_connections(reader, message_type)
    ]
    if not connections:
        raise InputError(f"{path} contains no AudioFrame or audio_common_msgs audio; record the `audio` topic.")
    audio_topics = sorted({connection.topic for connection in connections})
    if topic is None:
        preferred = {connection.topic for connection in connections if connection.msgtype == connections[0].msgtype}
        candidates = {name for name in preferred if name.rpartition("/")[2] == "audio"} or preferred
    else:
        candidates = {name for name in audio_topics if name.strip("/") == topic.strip("/")}
    if len(candidates) != 1:
        requested = "" if topic is None else f" but no unique match for {topic!r}"
        raise InputError(f"{path} has audio on {', '.join(audio_topics)}{requested}; choose one with `--topic`.")
    return [connection for connection in connections if connection.topic in candidates]


def _read_messages(reader: Any, connections: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yield the receive time in nanoseconds and the deserialized message, for each message of `connections`."""
    if not connections:  # rosbags would read every connection
        return
    for connection, receive_time_ns, serialized in reader.messages(connections=connections):
        yield receive_time_ns, reader.deserialize(serialized, connection.msgtype)


def _has_stamp(message: Any) -> bool:
    return hasattr(message, "header") and get_stamp_ns(message) > 0


def _get_namespace(connection: Any) -> str:
    return connection.topic.rpartition("/")[0]


def _read_audio_format(reader: Any, audio_connection: Any) -> AudioFormat | None:
    """Return the format in the first `AudioInfo` message, preferably from the namespace of `audio_connection`."""
    if audio_connection.msgtype not in audio_common.ROS_DRIVERS_AUDIO_TYPES:
        return None
    connections = _list_connections(reader, audio_common.AUDIO_INFO_TYPE)
    namespace = _get_namespace(audio_connection)
    in_namespace = [connection for connection in connections if _get_namespace(connection) == namespace]
    return next((AudioFormat.from_info(info) for _, info in _read_messages(reader, in_namespace or connections)), None)


def _decode_blocks(reader: Any, connections: list[Any], audio_format: AudioFormat | None) -> Iterator[AudioBlock]:
    """Yield one block for each message. `audio_common_msgs` have no sample index, and are assumed to be contiguous."""
    sample_count = 0
    for receive_time_ns, message in _read_messages(reader, connections):
        if connections[0].msgtype == _AUDIO_FRAME_TYPE:
            audio = deinterleave_samples(message.data, message.sample_rate, message.channels)
            yield AudioBlock(get_stamp_ns(message) or receive_time_ns, message.sample_rate, message.first_sample, audio)
        else:
            audio, rate = audio_common.decode_audio(message, audio_format)
            stamp_ns = get_stamp_ns(message) if _has_stamp(message) else receive_time_ns - len(audio) * NS_PER_S // rate
            yield AudioBlock(stamp_ns, rate, sample_count, audio)
            sample_count += len(audio)


def _read_poses(reader: Any, start_ns: int, use_header_stamps: bool) -> Array | None:
    """Return the poses of the topic named `odom`, or else of the first odometry topic; None if there are under two.

    The result is shaped like that of `read_odometry`, with times relative to `start_ns`. They must be on the audio's
    clock, so they are header stamps if `use_header_stamps` is true, and receive times otherwise.
    """
    topics = {connection.topic for connection in reader.connections if connection.msgtype == _ODOMETRY_TYPE}
    topic = min(topics, key=lambda name: (not name.endswith("/odom"), name), default=None)
    connections = [connection for connection in reader.connections if connection.topic == topic]
    poses = []
    for receive_time_ns, message in _read_messages(reader, connections):
        time_ns = get_stamp_ns(message) if use_header_stamps and _has_stamp(message) else receive_time_ns
        pose = message.pose.pose
        yaw_deg = math.degrees(compute_yaw(pose.orientation))
        poses.append(((time_ns - start_ns) / NS_PER_S, pose.position.x, pose.position.y, yaw_deg))
    return np.array(poses) if len(poses) > 1 else None
