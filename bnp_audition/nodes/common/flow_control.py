"""The topic `progress`, on which each consumer tells the `player` how much of the stream it has processed."""

from __future__ import annotations

import math

from diagnostic_msgs.msg import KeyValue
from rclpy.node import Node

from bnp_audition.nodes.common.transport import LATCHED

PROGRESS_TOPIC = "progress"
"""The key of a message is the consumer's name. The value is `READY`, `END_OF_STREAM`, or the processed position
in seconds by the publisher's sample count."""
READY = "0.000"
END_OF_STREAM = "done"
_MIN_PROGRESS_STEP_S = 0.5


class ProgressPublisher:
    """Publishes the progress of the consumer `node`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(KeyValue, PROGRESS_TOPIC, LATCHED)
        self._published_s = -math.inf

    def publish_ready(self) -> None:
        """Publish that the consumer has subscribed, and has no earlier audio to process."""
        self._published_s = 0.0
        self._publisher.publish(KeyValue(key=self._node.get_name(), value=READY))

    def publish_position(self, position_s: float) -> None:
        """Publish that the audio is processed up to `position_s` seconds, unless that has hardly changed."""
        if abs(position_s - self._published_s) >= _MIN_PROGRESS_STEP_S:
            self._published_s = position_s
            self._publisher.publish(KeyValue(key=self._node.get_name(), value=f"{position_s:.3f}"))

    def publish_end(self) -> None:
        """Publish that the whole stream is processed."""
        self._published_s = -math.inf
        self._publisher.publish(KeyValue(key=self._node.get_name(), value=END_OF_STREAM))

    def is_flow_controlled(self) -> bool:
        """Return whether a publisher of `audio` waits for the progress. A bag recorder only subscribes."""
        subscribers = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        publishers = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name("audio"))
        return not {info.node_name for info in subscribers}.isdisjoint(info.node_name for info in publishers)
