"""A text diagram of a microphone array, seen from above."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray

# The position of the array's center in the character grid. A character is about half as wide as it is tall.
_CENTER_ROW = 6
_CENTER_COLUMN = 14
_MARGIN_WIDTH = 11  # characters reserved for the label of the y axis


def render_array_diagram(array: MicrophoneArray) -> str:
    """Return a multiline diagram that shows each microphone of `array` as its index, and the center as `+`.

    Indices that fall on the same character position are joined by a slash.
    """
    offsets = array.positions[:, :2] - array.positions[:, :2].mean(axis=0)
    grid_positions = np.rint((1 - offsets / abs(offsets).max()) * (_CENTER_ROW, _CENTER_COLUMN)).astype(int)
    labels_by_position: dict[tuple[int, int], list[str]] = {}
    for microphone_index, (row, column) in enumerate(grid_positions.tolist()):
        labels_by_position.setdefault((row, column), []).append(str(microphone_index))

    grid = [" " * (2 * _CENTER_COLUMN + 2)] * (2 * _CENTER_ROW + 1)
    for (row, column), labels in {(_CENTER_ROW, _CENTER_COLUMN): ["+"], **labels_by_position}.items():
        label = "/".join(labels)
        grid[row] = grid[row][:column] + label + grid[row][column + len(label) :]

    occupied_rows = [row for row, line in enumerate(grid) if line.strip()]
    lines = [" " * (_MARGIN_WIDTH + _CENTER_COLUMN - 4) + "front (+x)"]
    for row in range(occupied_rows[0], occupied_rows[-1] + 1):
        axis_label = "left (+y)" if row == _CENTER_ROW else ""
        lines.append((axis_label.ljust(_MARGIN_WIDTH) + grid[row]).rstrip())
    return "\n".join(lines)
