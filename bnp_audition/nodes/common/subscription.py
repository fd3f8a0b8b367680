"""A subscription that exists only while its node is active, and that can follow its publishers' reliability."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy

from bnp_audition.nodes.common.transport import BEST_EFFORT, RELIABLE, get_message_class


class ManagedSubscription:
    """A subscription that its node opens on activation and closes on deactivation.

    Args:
        node: The node that subscribes.
        message_type: The type's name, such as `bnp_audition/AudioFrame`.
        topic: The topic's name.
        callback: Takes each message.
        qos: A fixed profile. With None, the subscription is reliable unless a publisher is best effort, which a
            reliable subscription would not match.
    """

    def __init__(
        self, node: Node, message_type: str, topic: str, callback: Callable[[Any], None], qos: QoSProfile | None
    ) -> None:
        self._node = node
        self._message_class = get_message_class(message_type)
        self._topic = topic
        self._callback = callback
        self._fixed_qos = qos
        self._qos = qos or RELIABLE
        self._subscription: Any = None

    def open(self) -> None:
        """Create the subscription."""
        self._subscription = self._node.create_subscription(
            self._message_class,
            self._topic,
            self._callback,
            self._qos,
            event_callbacks=None if self._fixed_qos else SubscriptionEventCallbacks(incompatible_qos=self._on_mismatch),
        )

    def close(self) -> None:
        """Destroy the subscription, if it exists."""
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def match_publishers(self) -> None:
        """Subscribe again if the publishers that are in the graph need another reliability."""
        if self._subscription is None or self._fixed_qos:
            return
        publishers = self._node.get_publishers_info_by_topic(self._subscription.topic_name)
        if reliabilities := {publisher.qos_profile.reliability for publisher in publishers}:
            self._set_qos(BEST_EFFORT if ReliabilityPolicy.BEST_EFFORT in reliabilities else RELIABLE)

    def _on_mismatch(self, event: Any) -> None:
        if self._subscription is not None and event.last_policy_kind == QoSPolicyKind.RELIABILITY:
            self._set_qos(BEST_EFFORT)

    def _set_qos(self, qos: QoSProfile) -> None:
        if qos is not self._qos:
            self._qos = qos
            self.close()
            self.open()
