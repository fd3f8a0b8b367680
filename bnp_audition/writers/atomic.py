"""Atomic output: a file is written completely or not at all, and replaces only this package's earlier output."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO, cast

import soundfile

from bnp_audition.errors import InputError

_MAX_WAV_VALUES = 10**9  # samples × channels of float32; the WAV header stores the byte count in 32 bits
_MAX_SPOOL_MEMORY_BYTES = 1 << 24  # more buffered standard output than this is moved to a temporary file
_WAV_SIGNATURE = "bnp-audition dereverb"  # the software tag that identifies a WAV file as earlier output


@contextmanager
def create_staging_directory(output_directory: Path, output_path: Path) -> Iterator[Path]:
    """Yield a temporary directory on the file system of `output_directory`, which need not exist yet.

    Files can be renamed from there into `output_directory` atomically. An I/O error inside the `with` block is
    converted to an `InputError` that names `output_path`.
    """
    try:
        existing_directory = next(path for path in (output_directory, *output_directory.parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".bnp_audition-", dir=existing_directory) as staging_directory:
            yield Path(staging_directory)
    except OSError as error:
        raise InputError(f"{output_path} cannot be written ({error.strerror}); choose another path.") from error
    except soundfile.LibsndfileError as error:
        raise InputError(f"{output_path} cannot be written; check that its disk has free space.") from error


@contextmanager
def write_text_atomically(path: Path | None, expected_prefix: str) -> Iterator[TextIO]:
    """Yield a text file whose content is committed to `path` if the `with` block succeeds.

    A `path` of None or `-` means standard output. An existing file is replaced only if it is empty or starts with
    `expected_prefix`.
    """
    if path is None or str(path) in ("-", "/dev/stdout"):
        with tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES, "w+") as spool:
            yield cast(TextIO, spool)
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout)
        return
    real_path = Path(os.path.realpath(path))
    with create_staging_directory(real_path.parent, path) as staging_directory:
        if real_path.exists() and not _is_replaceable_text(real_path, expected_prefix):
            raise InputError(f"{path} exists and is not earlier output of this type; choose another name.")
        staged_path = staging_directory / "text"
        with staged_path.open("w", encoding="utf-8", newline="") as file:
            yield file
        real_path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(real_path)


@contextmanager
def write_wav_atomically(
    path: Path, input_path: str, rate: int, channel_count: int, sample_count: int
) -> Iterator[soundfile.SoundFile]:
    """Yield a float32 WAV file that is committed to `path` if the `with` block succeeds.

    Args:
        path: The output path, ending in `.wav`. An existing file is replaced only if it is empty or earlier output.
        input_path: The path of the input recording, which is never replaced.
        rate: Sample rate in Hz.
        channel_count: Number of channels.
        sample_count: Expected number of samples, as for `create_wav`.
    """
    if path.suffix.lower() != ".wav":
        raise InputError(f"{path} does not have the suffix .wav; choose a name that does.")
    real_path = Path(os.path.realpath(path))
    with create_staging_directory(real_path.parent, path) as staging_directory:
        if real_path.exists():
            if real_path == Path(os.path.realpath(input_path)):
                raise InputError(f"{path} is the input and would be replaced; choose another name.")
            if not _is_replaceable_wav(real_path):
                raise InputError(f"{path} exists and is not earlier output of this type; choose another name.")
        staged_path = staging_directory / "audio"
        with create_wav(staged_path, rate, channel_count, sample_count) as sound_file:
            sound_file.software = _WAV_SIGNATURE
            yield sound_file
        real_path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(real_path)


def create_run_directory(output_directory: Path) -> Path:
    """Return `output_directory` if it is new or empty, or else a new subdirectory of it: `run_2`, `run_3` and so on."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        if not any(output_directory.iterdir()):
            return output_directory
        candidates = (output_directory / f"run_{run_number}" for run_number in itertools.count(2))
        run_directory = next(path for path in candidates if not path.exists())
        run_directory.mkdir()
    except OSError as error:
        raise InputError(f"{output_directory} cannot be written ({error.strerror}); choose another path.") from error
    return run_directory


def append_rows_atomically(path: Path, header: str, rows: str) -> None:
    """Append rows to a table. A partial write is rolled back and raises `OSError`.

    Args:
        path: The table's file, which is created if necessary.
        header: The header line, which is written first if the file is empty.
        rows: The lines to append, each ending in a newline.
    """
    with path.open("ab", buffering=0) as file:
        original_size = file.tell()
        content = (rows if original_size else header + rows).encode()
        if file.write(content) < len(content):
            file.truncate(original_size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def create_wav(path: Path, rate: int, channel_count: int, sample_count: int) -> soundfile.SoundFile:
    """Return a new WAV file, open for writing. Its samples are float32, so no gain causes clipping or quantization.

    Args:
        path: The path of the file.
        rate: Sample rate in Hz.
        channel_count: Number of channels.
        sample_count: Expected number of samples. If they are too many for a WAV container, RF64 is used.
    """
    container = "WAV" if sample_count * channel_count < _MAX_WAV_VALUES else "RF64"
    return soundfile.SoundFile(bytes(path), "w", rate, channel_count, "FLOAT", format=container)


def _is_replaceable_wav(path: Path) -> bool:
    with suppress(soundfile.LibsndfileError):
        if path.is_file():
            return path.stat().st_size == 0 or _WAV_SIGNATURE in soundfile.info(bytes(path)).extra_info
    return False


def _is_replaceable_text(path: Path, expected_prefix: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(expected_prefix)) in (b"", expected_prefix.encode())
