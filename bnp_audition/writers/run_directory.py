"""The output directory of the `recorder` node."""

from __future__ import annotations

from pathlib import Path

from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.writers.atomic import append_rows_atomically, create_run_directory
from bnp_audition.writers.track_table import TRACK_TABLE_FILE_NAME, TRACK_TABLE_HEADER, format_track_rows
from bnp_audition.writers.utterances import UtteranceWriter


class RunDirectory:
    """Writes one run's track table and utterances. It never replaces a file, and never leaves a partial row.

    Attributes:
        path: `output_directory`, or a new subdirectory of it if it was not empty.
        utterance_writer: The writer of the run's utterance files.
    """

    def __init__(self, output_directory: Path) -> None:
        self.path = create_run_directory(output_directory)
        self.utterance_writer = UtteranceWriter(self.path)
        self._pending_rows: list[str] = []

    def add_update(self, update: TrackerUpdate, rate: int) -> None:
        """Buffer the rows of `update`, from a tracker at a sample rate of `rate` Hz, until the next `flush`."""
        self._pending_rows.extend(format_track_rows(update, rate))

    def flush(self) -> None:
        """Write all buffered data. What cannot be written is dropped, so that a full disk does not exhaust memory."""
        rows = "".join(self._pending_rows)
        self._pending_rows.clear()
        append_rows_atomically(self.path / TRACK_TABLE_FILE_NAME, TRACK_TABLE_HEADER, rows)
        self.utterance_writer.flush()
