"""The `await_ready` node: exits once its `consumers` are active. A launch file then starts `ros2 bag play`."""

from __future__ import annotations

from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.main import run_node


class AwaitReadyNode(AuditionNode):
    """Watches the subscribers of `audio`. A node subscribes only while its lifecycle state is active."""

    def __init__(self) -> None:
        super().__init__("await_ready")

    def are_consumers_ready(self) -> bool:
        subscribers = self.get_subscriptions_info_by_topic(self.resolve_topic_name("audio"))
        return {subscriber.node_name for subscriber in subscribers} >= self.parameters["consumers"]

    def start_processing(self) -> None:
        self.exit_status = 0


def main() -> None:
    """Run the node."""
    run_node(AwaitReadyNode)
