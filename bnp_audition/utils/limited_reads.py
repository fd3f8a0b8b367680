"""Reading a file into memory with a size limit."""

from __future__ import annotations

from pathlib import Path

from bnp_audition.errors import InputError


def read_limited_bytes(path: Path, file_type: str, *, max_megabytes: int) -> bytes:
    """Return the content of a file, or raise `InputError` if it is unreadable or too large.

    Args:
        path: The file to read.
        file_type: What the file should be, for error messages, such as "an array file".
        max_megabytes: The maximum size, in units of 2²⁰ bytes.
    """
    max_bytes = max_megabytes * 2**20
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error
    if len(content) > max_bytes:
        raise InputError(f"{path} is over {max_megabytes} MB, the size limit for {file_type}; check the path.")
    return content
