"""The track table: a CSV file with one row for each active source in each tracker update."""

from __future__ import annotations

from pathlib import Path
from typing import TextIO

import numpy as np

from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.utils.angles import round_azimuth
from bnp_audition.utils.array_types import Array

TRACK_TABLE_FILE_NAME = "tracks.csv"
TRACK_TABLE_HEADER = (
    "time,id,azimuth_deg,elevation_deg,probability,azimuth_std_deg,elevation_std_deg,level_db,speech_probability\n"
)


class TrackTableWriter:
    """Writes a track table to the text `file`, starting with the header."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        file.write(TRACK_TABLE_HEADER)

    def write_update(self, update: TrackerUpdate, rate: int) -> None:
        """Write the rows of `update`, from a tracker at a sample rate of `rate` Hz."""
        self._file.write("".join(format_track_rows(update, rate)))


def format_track_rows(update: TrackerUpdate, rate: int) -> list[str]:
    """Return a CSV line, with its newline, for each active source of `update`. `rate` is the sample rate in Hz."""
    return [
        f"{update.sample / rate:.6f},{source.id},{round_azimuth(source.azimuth_deg):.2f},"
        f"{source.elevation_deg:.2f},{source.probability:.3f},{source.azimuth_std_deg:.2f},"
        f"{source.elevation_std_deg:.2f},{source.level_db:.1f},{source.speech_probability:.3f}\n"
        for source in update.sources
        if source.active
    ]


def read_track_table(path: Path) -> Array:
    """Return the table at `path` with shape (rows, 3): time in seconds, source id, and azimuth in degrees."""
    rows = path.read_text().splitlines()[1:]
    return np.array([row.split(",")[:3] for row in rows], float).reshape(-1, 3)
