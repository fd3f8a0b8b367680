"""Test fixtures that write bags in the formats of other programs."""

from contextlib import contextmanager

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scenes import RATE

from bnp_audition.messages.audio_common import MGONZS13_DEFINITIONS, ROS_DRIVERS_DEFINITIONS, convert_to_int16
from bnp_audition.messages.conversion import NS_PER_S, make_audio_message, make_header
from bnp_audition.messages.typestore import BagMessageFactory, make_typestore

START_NS = 1_700_000_000 * NS_PER_S
BLOCK_SIZE = 512
PORTAUDIO_INT16 = 8


def make_audio_common_message(make_message, message_type, header, block):
    """Return `block` as 16-bit samples in an `AudioStamped`, `AudioDataStamped` or `AudioData` message."""
    values = convert_to_int16(block).ravel()
    if message_type == "AudioStamped":
        data = make_message("audio_common_msgs/AudioData", int16_data=values)
        info = make_message(
            "audio_common_msgs/AudioInfo", format=PORTAUDIO_INT16, channels=block.shape[1], rate=RATE, chunk=len(block)
        )
        audio = make_message("audio_common_msgs/Audio", audio_data=data, info=info)
        return make_message("audio_common_msgs/AudioStamped", header=header, audio=audio)
    data = make_message("audio_common_msgs/AudioData", data=values.view(np.uint8))
    if message_type == "AudioData":
        return data
    return make_message("audio_common_msgs/AudioDataStamped", header=header, audio=data)


@contextmanager
def open_bag_writer(path, message_type="AudioFrame", storage="MCAP"):
    """Yield a message factory and `write_message(topic, time_ns, message)`. A `.bag` suffix selects ROS 1."""
    if path.suffix == ".bag":
        typestore = get_typestore(Stores.ROS1_NOETIC)
        for name, definition in ROS_DRIVERS_DEFINITIONS.items():
            typestore.register(get_types_from_msg(definition, f"audio_common_msgs/msg/{name}"))
        writer = rosbag1.Writer(path)
        serialize = typestore.serialize_ros1
    else:
        typestore = make_typestore(MGONZS13_DEFINITIONS if message_type == "AudioStamped" else ROS_DRIVERS_DEFINITIONS)
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        serialize = typestore.serialize_cdr
    connections = {}

    def write_message(topic, time_ns, message):
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=typestore)
        writer.write(connections[topic], time_ns, serialize(message, message.__msgtype__))

    with writer:
        yield BagMessageFactory(typestore), write_message


def write_bag(
    path,
    audio,
    message_type="AudioFrame",
    *,
    storage="MCAP",
    coding_format=None,
    get_yaw_deg=None,
    topics=("/audio",),
    lost_block_indices=(),
):
    """Write a bag that starts at `START_NS`, and return its path.

    Args:
        path: A directory for a ROS 2 bag, or a `.bag` file for ROS 1.
        audio: Shape (samples, channels), at `RATE`.
        message_type: `AudioFrame`, or the name of an audio type in `audio_common_msgs`.
        storage: The ROS 2 storage plugin, `MCAP` or `SQLITE3`.
        coding_format: If given, an `AudioInfo` message with this value is written to `/audio_info`.
        get_yaw_deg: If given, maps a time in seconds to the yaw that is written to `/robot/odom`.
        topics: The topics that each get a copy of the audio.
        lost_block_indices: The blocks of `BLOCK_SIZE` samples to omit.
    """
    with open_bag_writer(path, message_type, storage) as (make_message, write_message):
        if coding_format:
            info = make_message(
                "audio_common_msgs/AudioInfo",
                channels=audio.shape[1],
                sample_rate=RATE,
                sample_format="S16LE",
                coding_format=coding_format,
            )
            write_message("/audio_info", START_NS, info)
        for block_index, first_sample in enumerate(range(0, len(audio), BLOCK_SIZE)):
            block = audio[first_sample : first_sample + BLOCK_SIZE]
            stamp_ns = START_NS + first_sample * NS_PER_S // RATE
            header = make_header(make_message, stamp_ns, "microphones")
            if message_type == "AudioFrame":
                message = make_audio_message(make_message, header, RATE, first_sample, block)
            else:
                message = make_audio_common_message(make_message, message_type, header, block)
            if block_index not in lost_block_indices:
                for topic in topics:
                    write_message(topic, stamp_ns + len(block) * NS_PER_S // RATE, message)
            if get_yaw_deg:
                odometry = make_message("nav_msgs/Odometry", header=header)
                half_yaw = np.radians(get_yaw_deg(first_sample / RATE)) / 2
                odometry.pose.pose.orientation.z = np.sin(half_yaw)
                odometry.pose.pose.orientation.w = np.cos(half_yaw)
                write_message("/robot/odom", stamp_ns, odometry)
    return path
