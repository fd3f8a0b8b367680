"""The color of each source id, which is the same in every visualization."""

from __future__ import annotations

import colorsys

_GOLDEN_ANGLE_TURNS = 0.381966  # hue increment, which keeps the hues of consecutive ids far apart


def get_source_rgb(source_id: int) -> tuple[float, float, float]:
    """Return the color of `source_id` as red, green and blue components from 0 to 1."""
    return colorsys.hsv_to_rgb((0.2 + _GOLDEN_ANGLE_TURNS * source_id) % 1, 0.75, 0.85)


def get_source_hex_color(source_id: int) -> str:
    """Return the color of `source_id` as `#rrggbb`."""
    return "#" + "".join(f"{round(255 * component):02x}" for component in get_source_rgb(source_id))
