"""Reading the robot's poses from a CSV table, in the dialects that editors and spreadsheets save."""

from __future__ import annotations

import csv
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bnp_audition.errors import InputError
from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Array
from bnp_audition.utils.limited_reads import read_limited_bytes

ODOMETRY_COLUMNS = ("time", "x", "y", "yaw_deg")
_HEADER_SEARCH_LINE_COUNT = 20  # the header must be among this many leading lines
_MAX_MEDIAN_INTERVAL_S = 5  # poses this far apart suggest that the times are in milliseconds
_MIN_POSES_FOR_UNIT_CHECK = 11  # a shorter table may list only a few waypoints, far apart in time


@dataclass(frozen=True)
class _Header:
    line_index: int
    delimiter: str
    column_count: int
    column_indices: list[int]
    """The index of each of `ODOMETRY_COLUMNS` in a row."""


def load_poses(recording: Recording, odometry: str | os.PathLike[str] | Array | None) -> Array | None:
    """Return the poses for `recording`, shaped like the result of `read_odometry`, or None if there are none.

    `odometry` is the path of a table or an array of shape (poses, 4). Its poses are sorted by time and validated
    against the duration of `recording`. If it is None, the result is the recording's own odometry.
    """
    if odometry is None:
        return recording.poses
    poses = read_poses(odometry)
    first_time_s, last_time_s = poses[[0, -1], 0]
    duration_s = recording.sample_count / recording.rate
    if first_time_s > duration_s or last_time_s < 0:
        raise InputError(
            f"{_get_name(odometry)} covers {first_time_s:.12g} to {last_time_s:.12g} s but the audio lasts "
            f"{duration_s:.1f} s; give times in seconds from the recording's start."
        )
    return poses


def read_poses(odometry: str | os.PathLike[str] | Array) -> Array:
    """Return the validated poses in `odometry`, a table's path or an array of shape (poses, 4), sorted by time."""
    name = _get_name(odometry)
    poses = read_odometry(Path(odometry)) if isinstance(odometry, str | os.PathLike) else np.asarray(odometry, float)
    if poses.ndim != 2 or poses.shape[1] != len(ODOMETRY_COLUMNS) or len(poses) < 2 or not np.isfinite(poses).all():
        raise InputError(
            f"{name} does not contain two or more finite poses (its shape is {poses.shape}); "
            f"give rows of {', '.join(ODOMETRY_COLUMNS)}."
        )
    poses = poses[np.argsort(poses[:, 0], kind="stable")]
    median_interval_s = np.median(np.diff(poses[:, 0]))
    if len(poses) >= _MIN_POSES_FOR_UNIT_CHECK and median_interval_s >= _MAX_MEDIAN_INTERVAL_S:
        raise InputError(
            f"{name} has a median interval of {median_interval_s:g} s between poses, which suggests milliseconds; "
            "give times in seconds."
        )
    return poses


def _get_name(odometry: str | os.PathLike[str] | Array) -> str:
    return str(odometry) if isinstance(odometry, str | os.PathLike) else "The odometry"


def read_odometry(path: Path) -> Array:
    """Read the table at `path`, ignoring other columns, the lines above the header, comments and repeated headers.

    Returns:
        An array of shape (poses, 4): time in seconds, x and y in meters, and yaw in degrees.
    """
    lines = read_limited_bytes(path, "an odometry table", max_megabytes=256).decode("utf-8-sig", "replace").splitlines()
    try:
        header = _find_header(path, lines)
        rows = _split_rows(lines, header)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table ({error}); save it as CSV in UTF-8.") from error
    # If any value has a decimal point, a comma could be a thousands separator, so it is not read as a decimal one.
    has_decimal_point = any(
        "." in row[index] for row in rows.values() for index in header.column_indices if index < len(row)
    )
    decimal_separator = "." if has_decimal_point else ","
    poses = [_parse_pose(path, line_number, row, header, decimal_separator) for line_number, row in rows.items()]
    return np.reshape(poses, (-1, len(ODOMETRY_COLUMNS)))


def _find_header(path: Path, lines: list[str]) -> _Header:
    for line_index, line in enumerate(lines[:_HEADER_SEARCH_LINE_COUNT]):
        for delimiter in ",;\t":
            fields = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
            names = [field.strip().lower().replace(" ", "_") for field in fields]
            if all(names.count(name) == 1 for name in ODOMETRY_COLUMNS):
                column_count = len(next(csv.reader([line], delimiter=delimiter)))
                return _Header(line_index, delimiter, column_count, [names.index(name) for name in ODOMETRY_COLUMNS])
    raise InputError(
        f"{path} has no header that names {', '.join(ODOMETRY_COLUMNS)} once each; "
        "add one, and save it as CSV in UTF-8."
    )


def _split_rows(lines: list[str], header: _Header) -> dict[int, list[str]]:
    """Return the fields of each data row, by line number from 1."""
    reader = csv.reader(lines[header.line_index + 1 :], delimiter=header.delimiter, skipinitialspace=True)
    return {
        line_number: row
        for line_number, row in enumerate(reader, header.line_index + 2)
        if "".join(row).strip() and not row[0].startswith("# ") and lines[line_number - 1] != lines[header.line_index]
    }


def _parse_pose(path: Path, line_number: int, row: list[str], header: _Header, decimal_separator: str) -> list[float]:
    if "".join(row[header.column_count :]).strip() or len(row) <= max(header.column_indices):
        raise InputError(
            f"Line {line_number} of {path} has {len(row)} fields but the header has {header.column_count}; correct it."
        )
    pose = []
    for name, index in zip(ODOMETRY_COLUMNS, header.column_indices, strict=True):
        try:
            value = float(row[index].replace(decimal_separator, ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"Line {line_number} of {path} has {row[index][:40]!r} for {name}; write a finite number.")
        pose.append(value)
    return pose
