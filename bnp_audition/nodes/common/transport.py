"""The QoS profiles of the topics, and the construction of rclpy messages."""

from __future__ import annotations

import array
import importlib
from functools import cache
from typing import Any

import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

QUEUE_DEPTH = 500
"""The number of messages that a queue holds, which is at least 16 s of audio."""
RELIABLE = QoSProfile(depth=QUEUE_DEPTH)
BEST_EFFORT = QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
LATCHED_FROM_MANY = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""For a subscription that needs the latched message of each of several publishers."""


@cache
def get_message_class(message_type: str) -> Any:
    """Return the class for a `message_type` such as `std_msgs/Header` or `std_msgs/msg/Header`."""
    package, *_, name = message_type.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), name)


def make_message(message_type: str, /, **fields: Any) -> Any:
    """Return a message of `message_type` with `fields`. This is the nodes' `MessageFactory`."""
    for name, value in fields.items():
        if isinstance(value, np.ndarray):  # rclpy copies an `array.array` at once, and other sequences by element
            fields[name] = array.array(value.dtype.char, value.tobytes())
    return get_message_class(message_type)(**fields)
