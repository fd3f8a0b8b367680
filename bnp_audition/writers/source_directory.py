"""The output directory of the `separate` command. Its files are staged, and then replace those of an earlier run."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bnp_audition.errors import InputError
from bnp_audition.writers.atomic import create_staging_directory

REPORT_FILE_NAME = "report.html"
_MANIFEST_FILE_NAME = "sources.json"
_OUTPUT_FILE_PATTERN = re.compile(r"source_\d+(_at_[\d._]+)?\.wav|utterances\.csv|report\.html")


@contextmanager
def write_source_directory(output_directory: Path, input_path: str) -> Iterator[Path]:
    """Stage the output for the recording at `input_path`, and commit it to `output_directory`.

    If the `with` block raises, nothing in `output_directory` changes.

    Yields:
        The staging directory. The caller writes the files there, and then calls `write_manifest`.
    """
    with create_staging_directory(output_directory, output_directory) as staging_directory:
        previous_names = _list_replaceable_files(output_directory, Path(input_path))
        yield staging_directory
        names = _list_output_files(staging_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for name in (*names, _MANIFEST_FILE_NAME):
            (staging_directory / name).replace(output_directory / name)
        for name in previous_names.difference(names):
            (output_directory / name).unlink(missing_ok=True)


def write_manifest(directory: Path, source_entries: list[dict[str, Any]]) -> None:
    """Write `sources.json` into `directory`, with `source_entries` and the names of the output files there."""
    manifest = {"sources": source_entries, "files": _list_output_files(directory)}
    (directory / _MANIFEST_FILE_NAME).write_text(json.dumps(manifest, indent=2) + "\n")


def _list_output_files(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.iterdir() if _OUTPUT_FILE_PATTERN.fullmatch(path.name))


def _list_replaceable_files(output_directory: Path, input_path: Path) -> set[str]:
    """Return the file names in an earlier run's manifest.

    Any other file that matches `_OUTPUT_FILE_PATTERN` belongs to the user, so it raises `InputError`.
    """
    if not output_directory.exists():
        return set()
    manifest_path = output_directory / _MANIFEST_FILE_NAME
    listed_names: set[str] = set()
    if manifest_path.exists():
        try:
            listed_names = set(json.loads(manifest_path.read_bytes())["files"])
            if not all(_OUTPUT_FILE_PATTERN.fullmatch(name) for name in listed_names):
                raise ValueError("the manifest lists a file that is not output of `separate`")
        except (KeyError, TypeError, ValueError) as error:
            raise _make_conflict_error(manifest_path) from error
    for path in output_directory.iterdir():
        if _OUTPUT_FILE_PATTERN.fullmatch(path.name) and path.name not in listed_names:
            raise _make_conflict_error(path)
        if path.name in listed_names and path.resolve() == input_path.resolve():
            raise InputError(f"{path} is the input and would be replaced; choose another output directory.")
    return listed_names


def _make_conflict_error(path: Path) -> InputError:
    return InputError(f"{path} exists and is not output of an earlier run; choose another output directory.")
