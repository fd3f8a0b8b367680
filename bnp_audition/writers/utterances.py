"""Writing one WAV file for each utterance, and a CSV index. Saved audio stays playable if the process is killed."""

from __future__ import annotations

import csv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk
from bnp_audition.utils.array_types import Array
from bnp_audition.writers.atomic import append_rows_atomically, create_wav

_INDEX_FILE_NAME = "utterances.csv"
_INDEX_HEADER = "file,id,start_s,azimuth_deg,elevation_deg\n"
_MAX_BUFFERED_SAMPLES = 10 * ONLINE_SAMPLE_RATE  # a file's buffer is written at this length, or sooner by `save`
_MAX_FILE_SAMPLES = 3600 * ONLINE_SAMPLE_RATE  # a source that never pauses gets a new file each hour
_MAX_OPEN_UTTERANCES = 64  # bounds memory use when the final chunks of utterances are lost


@dataclass
class _UtteranceFile:
    """The WAV file of an open utterance, and the samples that are not yet written to it."""

    path: Path
    utterance_index: int
    first_sample: int
    sample_count: int = 0
    """Includes the buffered samples."""
    buffer: list[Array] = field(default_factory=list)
    buffered_sample_count: int = 0
    write_failed: bool = False

    def can_append(self, chunk: AudioChunk) -> bool:
        """Return whether `chunk` continues this file without a gap, and the file is below its maximum length."""
        return (
            not self.write_failed
            and chunk.utterance == self.utterance_index
            and chunk.first_sample == self.first_sample + self.sample_count
            and self.sample_count < _MAX_FILE_SAMPLES
        )

    def append_samples(self, samples: Array) -> None:
        """Buffer `samples`, of shape (samples,)."""
        self.buffer.append(samples)
        self.sample_count += len(samples)
        self.buffered_sample_count += len(samples)

    def flush(self) -> None:
        """Write the buffer. If that fails, as on a full disk, its samples are dropped and the file accepts no more."""
        if not self.buffer:
            return
        samples = np.concatenate(self.buffer)
        self.buffer.clear()
        self.buffered_sample_count = 0
        try:
            with soundfile.SoundFile(bytes(self.path), "r+") as sound_file:  # closing updates the WAV header
                sound_file.seek(0, soundfile.SEEK_END)
                sound_file.write(samples)
        except Exception:  # soundfile can also report a short write as an AssertionError
            self.write_failed = True
            raise


class UtteranceWriter:
    """Writes utterances to `output_directory`, which must not contain an index yet.

    A file is added to the index when it is created, with the direction of its source at that time.
    """

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._index_path = output_directory / _INDEX_FILE_NAME
        self._open_files: dict[int, _UtteranceFile] = {}  # by source id, oldest first
        self._index_path.touch(exist_ok=False)

    def write_chunk(self, chunk: AudioChunk) -> None:
        """Append `chunk`, at `ONLINE_SAMPLE_RATE`, to its source's file. A discontinuity starts a new file."""
        source_id = chunk.source.id
        if source_id in self._open_files and not self._open_files[source_id].can_append(chunk):
            self._close_file(source_id)
        if len(self._open_files) >= _MAX_OPEN_UTTERANCES:
            self._close_file(next(iter(self._open_files)))
        if source_id not in self._open_files:
            if len(chunk.samples) == 0:
                return
            self._open_files[source_id] = self._create_file(chunk)
        file = self._open_files[source_id]
        file.append_samples(chunk.samples)
        if chunk.end_of_utterance:
            self._close_file(source_id)
        elif file.buffered_sample_count >= _MAX_BUFFERED_SAMPLES:
            file.flush()

    def flush(self) -> None:
        """Write all buffered samples, and the header of the index if it is still empty. Utterances stay open."""
        append_rows_atomically(self._index_path, _INDEX_HEADER, "")
        for file in self._open_files.values():
            file.flush()

    def _create_file(self, chunk: AudioChunk) -> _UtteranceFile:
        """Create an empty WAV file for the utterance that starts with `chunk`, and add it to the index."""
        source = chunk.source
        start_s = chunk.first_sample / ONLINE_SAMPLE_RATE
        stem = f"source_{source.id:03d}_at_{start_s:09.3f}"
        path = self._output_directory / f"{stem}.wav"
        copy_number = 1
        while path.exists():  # start times can repeat after the stream restarts
            copy_number += 1
            path = self._output_directory / f"{stem}_{copy_number}.wav"
        row = f"{path.name},{source.id},{start_s:.7f},{source.azimuth_deg:.2f},{source.elevation_deg:.2f}\n"
        try:
            create_wav(path, ONLINE_SAMPLE_RATE, channel_count=1, sample_count=0).close()
            append_rows_atomically(self._index_path, _INDEX_HEADER, row)
        except (OSError, soundfile.LibsndfileError):
            path.unlink(missing_ok=True)
            raise
        return _UtteranceFile(path, chunk.utterance, chunk.first_sample)

    def _close_file(self, source_id: int) -> None:
        self._open_files.pop(source_id).flush()


def read_utterance_index(directory: Path) -> dict[int, list[tuple[str, float]]]:
    """Return, by source id, the file name and the start time in seconds of each utterance in `directory`."""
    utterances: dict[int, list[tuple[str, float]]] = {}
    with (directory / _INDEX_FILE_NAME).open(newline="") as index_file:
        for row in csv.DictReader(index_file):
            utterances.setdefault(int(row["id"]), []).append((row["file"], float(row["start_s"])))
    return utterances
