"""An SVG plot of azimuth against time."""

from __future__ import annotations

import numpy as np

from bnp_audition.utils.array_types import Array
from bnp_audition.visualization.colors import get_source_hex_color

# The plot area, in pixels.
_LEFT = 62
_TOP = 30
_WIDTH = 820
_HEIGHT = 288
_RIGHT = _LEFT + _WIDTH
_BOTTOM = _TOP + _HEIGHT

_MAX_TIME_INTERVALS = 12
_MAX_LEGEND_ENTRIES = 9
_LEGEND_ENTRY_WIDTH = 90  # pixels


def render_azimuth_plot(track_points: Array, duration_s: float) -> str:
    """Return an SVG document that plots `track_points` on a time axis from 0 to `duration_s` seconds.

    `track_points` has shape (points, 3): time in seconds, source id, and azimuth in degrees.
    """
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_RIGHT + 18} {_BOTTOM + 44}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#333"><title>Each source\'s azimuth over time</title>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *_render_axes(duration_s),
        *_render_tracks(track_points, duration_s),
        "</svg>\n",
    ]
    return "\n".join(elements)


def _render_axes(duration_s: float) -> list[str]:
    """Return the SVG elements of the axis titles, grid lines and tick labels."""
    elements = [
        f'<text x="{_LEFT + _WIDTH / 2}" y="{_BOTTOM + 38}" text-anchor="middle">time (s)</text>',
        f'<text transform="translate(14 {_TOP + _HEIGHT / 2}) rotate(-90)" text-anchor="middle">azimuth</text>',
    ]
    for azimuth_deg in range(-180, 181, 90):
        y = _TOP + (180 - azimuth_deg) / 360 * _HEIGHT
        elements.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>')
        elements.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{azimuth_deg}°</text>')
    intervals_s = (mantissa * 10.0**exponent for exponent in range(-4, 9) for mantissa in (1, 2, 5))
    tick_interval_s = next(interval_s for interval_s in intervals_s if duration_s / interval_s <= _MAX_TIME_INTERVALS)
    for time_s in np.arange(0, duration_s * 1.0001, tick_interval_s):  # the margin includes a tick at `duration_s`
        x = round(_LEFT + time_s / duration_s * _WIDTH, 1)
        elements.append(f'<path d="M{x} {_TOP}V{_BOTTOM}" stroke="#eee"/>')
        elements.append(f'<text x="{x}" y="{_BOTTOM + 18}" text-anchor="middle">{time_s:g}</text>')
    return elements


def _render_tracks(track_points: Array, duration_s: float) -> list[str]:
    """Return the SVG elements of each source: one dot for each pixel that it occupies, and a legend entry."""
    elements = []
    for source_index, source_id in enumerate(np.unique(track_points[:, 1]).astype(int).tolist()):
        times_s, _, azimuths_deg = track_points[track_points[:, 1] == source_id].T
        x_pixels = np.rint(_LEFT + times_s.clip(0) / duration_s * _WIDTH).astype(int).tolist()
        y_pixels = np.rint(_TOP + (180 - azimuths_deg) / 360 * _HEIGHT).astype(int).tolist()
        path_data = "".join(f"M{x} {y}h0" for x, y in sorted(set(zip(x_pixels, y_pixels, strict=True))))
        color = get_source_hex_color(source_id)
        elements.append(f'<path d="{path_data}" stroke="{color}" stroke-width="4" stroke-linecap="round"/>')
        if source_index < _MAX_LEGEND_ENTRIES:
            x = _LEFT + _LEGEND_ENTRY_WIDTH * source_index
            elements.append(f'<text x="{x}" y="18"><tspan fill="{color}">●</tspan> id {source_id}</text>')
    return elements
