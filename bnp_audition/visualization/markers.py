"""Markers for RViz and Foxglove: the microphones, and an arrow labeled with its id for each active source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import TrackedSource
from bnp_audition.messages.conversion import MessageFactory
from bnp_audition.utils.angles import make_unit_vector
from bnp_audition.utils.array_types import Array
from bnp_audition.visualization.colors import get_source_rgb

MARKER_PERIOD_S = 0.09
"""The minimum time between two marker messages."""

# Constants of visualization_msgs/Marker.
_TYPE_ARROW = 0
_TYPE_SPHERE_LIST = 7
_TYPE_TEXT_VIEW_FACING = 9
_ACTION_DELETE = 2

_ARROW_SCALE = (0.025, 0.06, 0.1)  # shaft diameter, head diameter and head length in meters
_LABEL_DISTANCE_M = 1.15  # just beyond the tip of the 1 m arrow
_MICROPHONE_RGB = (0.8, 0.8, 0.8)


class _MarkerStyle(NamedTuple):
    marker_type: int
    scale: tuple[float, float, float]
    opacity: float


_STYLE_BY_NAMESPACE = {
    "microphones": _MarkerStyle(_TYPE_SPHERE_LIST, (0.012, 0.012, 0.012), 1.0),
    "sources": _MarkerStyle(_TYPE_ARROW, _ARROW_SCALE, 1.0),
    "mirror_images": _MarkerStyle(_TYPE_ARROW, _ARROW_SCALE, 0.3),
    "ids": _MarkerStyle(_TYPE_TEXT_VIEW_FACING, (0.0, 0.0, 0.15), 1.0),
}


class MarkerBuilder:
    """Builds `MarkerArray` messages with `make_message`. If `array` is None, it omits microphones and mirror images.

    Markers have a lifetime of one second, so they disappear when their publisher exits. Constructing a marker is slow,
    so each one is reused between messages.
    """

    def __init__(self, make_message: MessageFactory, array: MicrophoneArray | None) -> None:
        self._make_message = make_message
        self._array = array
        self._markers: dict[tuple[str, int], Any] = {}  # the visible markers, by namespace and source id

    def build_markers(self, header: Any, sources: Sequence[TrackedSource]) -> Any:
        """Return a `MarkerArray` that shows `sources` and deletes stale markers, with `header` on every marker.

        The result is valid only until the next call.
        """
        stale_markers = self._markers
        self._markers = {}
        for namespace, source_id, position in self._list_visible_markers(sources):
            marker = stale_markers.pop((namespace, source_id), None) or self._make_marker(namespace, source_id)
            marker.header = header
            if position is not None:
                point = marker.pose.position if namespace == "ids" else marker.points[1]
                point.x, point.y, point.z = position.tolist()
            self._markers[namespace, source_id] = marker
        for marker in stale_markers.values():
            marker.header = header
            marker.action = _ACTION_DELETE
        markers = [*self._markers.values(), *stale_markers.values()]
        return self._make_message("visualization_msgs/MarkerArray", markers=markers)

    def _list_visible_markers(self, sources: Sequence[TrackedSource]) -> Iterator[tuple[str, int, Array | None]]:
        """Yield each marker's namespace, its source id, and the position in meters of its arrow tip or label."""
        mirror_normal = None
        if self._array is not None:
            mirror_normal = self._array.front_normal
            yield "microphones", 0, None
        for source in sources:
            if source.active:
                direction = make_unit_vector(source.azimuth_deg, source.elevation_deg)
                yield "sources", source.id, direction
                yield "ids", source.id, _LABEL_DISTANCE_M * direction
                if source.mirror_ambiguous and mirror_normal is not None:
                    yield "mirror_images", source.id, direction - 2 * (direction @ mirror_normal) * mirror_normal

    def _make_marker(self, namespace: str, source_id: int) -> Any:
        make_message = self._make_message
        style = _STYLE_BY_NAMESPACE[namespace]
        red, green, blue = get_source_rgb(source_id)
        points = []
        if style.marker_type == _TYPE_ARROW:
            points = [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]  # the tail, and the tip that `build_markers` sets
        elif style.marker_type == _TYPE_SPHERE_LIST and self._array is not None:
            points = self._array.positions.tolist()
            red, green, blue = _MICROPHONE_RGB
        return make_message(
            "visualization_msgs/Marker",
            ns=namespace,
            id=source_id % 2**31,  # a source id is a uint32, but a marker id is an int32
            type=style.marker_type,
            pose=make_message("geometry_msgs/Pose", orientation=make_message("geometry_msgs/Quaternion", w=1.0)),
            scale=make_message("geometry_msgs/Vector3", x=style.scale[0], y=style.scale[1], z=style.scale[2]),
            color=make_message("std_msgs/ColorRGBA", r=red, g=green, b=blue, a=style.opacity),
            lifetime=make_message("builtin_interfaces/Duration", sec=1),
            points=[make_message("geometry_msgs/Point", x=x, y=y, z=z) for x, y, z in points],
            text=str(source_id) if style.marker_type == _TYPE_TEXT_VIEW_FACING else "",
        )
