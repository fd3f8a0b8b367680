"""The `visualizer` node: subscribes to `sources`, and publishes `markers` for rviz and `spectrum_image` for rqt."""

from __future__ import annotations

from typing import Any

from bnp_audition.messages.conversion import NS_PER_S, get_stamp_ns, parse_update_message
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.flow_control import ProgressPublisher
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.transport import make_message
from bnp_audition.visualization.azimuth_image import AzimuthImage
from bnp_audition.visualization.markers import MARKER_PERIOD_S, MarkerBuilder

_COLUMNS_PER_IMAGE = 2  # the image is published after this many new columns


class VisualizerNode(AuditionNode):
    """Draws the sources. It builds messages only for the topics that have a subscriber."""

    def __init__(self) -> None:
        super().__init__("visualizer")
        self.parameters.declare_array()
        self.parameters.declare_pair()
        self._progress = ProgressPublisher(self)
        self._marker_builder = MarkerBuilder(make_message, None)
        self._azimuth_image = AzimuthImage()
        self._drawn_stamp_ns = 0
        self._column_count = 0
        self._marker_publisher = self.add_output("visualization_msgs/MarkerArray", "markers", 10)
        self._image_publisher = self.add_output("sensor_msgs/Image", "spectrum_image", 2)
        self.add_input("bnp_audition/SourceDirectionArray", "sources", self._on_sources)

    def start_processing(self) -> None:
        self._progress.publish_ready()
        self._update_array()

    def on_parameters_changed(self, names: set[str]) -> None:
        with self.diagnostics.catch_input_errors():
            self._update_array()

    def _update_array(self) -> None:
        array, pair = self.parameters["array"], self.parameters["pair"]
        self._marker_builder = MarkerBuilder(
            make_message, array.select_microphones(array.validate_pair(pair)) if pair else array
        )

    def _on_sources(self, message: Any) -> None:
        if message.last:
            self._progress.publish_end()
        else:
            self._progress.publish_position(message.sample / (message.sample_rate or 1))
            if 0 <= get_stamp_ns(message) - self._drawn_stamp_ns < MARKER_PERIOD_S * NS_PER_S:
                return
        sources = parse_update_message(message).sources
        self._drawn_stamp_ns = get_stamp_ns(message)
        self._column_count += 1
        self._azimuth_image.add_column(sources)
        if self._marker_publisher.get_subscription_count():
            self._marker_publisher.publish(self._marker_builder.build_markers(message.header, sources))
        if self._column_count % _COLUMNS_PER_IMAGE == 0 and self._image_publisher.get_subscription_count():
            self._publish_image(message.header)

    def _publish_image(self, header: Any) -> None:
        pixels = self._azimuth_image.pixels
        height, width, _ = pixels.shape
        self._image_publisher.publish(
            make_message(
                "sensor_msgs/Image",
                header=header,
                height=height,
                width=width,
                step=pixels.strides[0],
                encoding="rgb8",
                data=pixels,
            )
        )


def main() -> None:
    """Run the node."""
    run_node(VisualizerNode)
