"""Atomic writing of a ROS 2 bag in MCAP format."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bnp_audition.errors import InputError
from bnp_audition.messages.typestore import BagMessageFactory, make_typestore
from bnp_audition.utils.optional_imports import import_optional
from bnp_audition.writers.atomic import create_staging_directory

_METADATA_VERSION = 8  # readable by Jazzy and all later releases


class BagWriter:
    """Serializes messages into `writer`, an open rosbags writer.

    Attributes:
        make_message: The factory for the messages that `write` accepts.
    """

    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._typestore = make_typestore()
        self._connections: dict[str, Any] = {}
        self.make_message = BagMessageFactory(self._typestore)

    def write(self, topic: str, time_ns: int, message: Any) -> None:
        """Append one message to the bag.

        Args:
            topic: The topic name. Its first message determines its type.
            time_ns: The receive time to record, in nanoseconds.
            message: A message from `make_message`.
        """
        message_type = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(topic, message_type, typestore=self._typestore)
        self._writer.write(self._connections[topic], time_ns, self._typestore.serialize_cdr(message, message_type))


@contextmanager
def write_bag_atomically(bag_directory: Path) -> Iterator[BagWriter]:
    """Yield a writer whose bag is committed to `bag_directory`, which must not exist, if the `with` block succeeds."""
    rosbag2 = import_optional("rosbags.rosbag2")
    if bag_directory.exists():
        raise InputError(f"{bag_directory} exists, and a bag is never replaced; choose another name.")
    with create_staging_directory(bag_directory.parent, bag_directory) as staging_directory:
        staged_bag = staging_directory / bag_directory.name
        with rosbag2.Writer(staged_bag, version=_METADATA_VERSION, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
            yield BagWriter(writer)
        bag_directory.parent.mkdir(parents=True, exist_ok=True)
        staged_bag.rename(bag_directory)
