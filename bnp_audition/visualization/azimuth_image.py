"""A scrolling raster image of azimuth against time, for rqt."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bnp_audition.datatypes import TrackedSource
from bnp_audition.visualization.colors import get_source_rgb

_DEG_PER_ROW = 2
_ROW_COUNT = 360 // _DEG_PER_ROW + 1
_COLUMN_COUNT = 300
_BACKGROUND_GRAY = 16
_GRID_LINE_GRAY = 70


class AzimuthImage:
    """An image with +180° at the top, the newest column at the right, and a gray grid line every 90°.

    Attributes:
        pixels: RGB values of type uint8 and shape (rows, columns, 3).
    """

    def __init__(self) -> None:
        self._empty_column = np.full((_ROW_COUNT, 3), _BACKGROUND_GRAY, np.uint8)
        self._empty_column[:: 90 // _DEG_PER_ROW] = _GRID_LINE_GRAY
        self.pixels = np.repeat(self._empty_column[:, None], _COLUMN_COUNT, axis=1)

    def add_column(self, sources: Sequence[TrackedSource]) -> None:
        """Scroll left by one column, and draw the active ones of `sources` in the new column."""
        self.pixels[:, :-1] = self.pixels[:, 1:]
        self.pixels[:, -1] = self._empty_column
        for source in sources:
            if source.active:
                row = round((180 - source.azimuth_deg) % 360 / _DEG_PER_ROW)
                self.pixels[max(row - 1, 0) : row + 2, -1] = np.multiply(get_source_rgb(source.id), 255)
