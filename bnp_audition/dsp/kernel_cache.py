"""The directories that hold compiled kernels, and their integrity check.

Numba invalidates a cached function only when the file that defines it changes, so it misses a change in a callee or a
constant from another file. It also trusts whatever it reads. The directory name therefore includes a digest of all
signal-processing sources, and a checksum file covers the content.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

PACKAGES_WITHOUT_KERNELS = frozenset(
    {
        "api",
        "capture",
        "cli",
        "messages",
        "msg",
        "nodes",
        "pipeline",
        "readers",
        "simulation",
        "visualization",
        "writers",
    }
)
"""The packages above every kernel in the import order. Their sources cannot affect compiled code."""
_CHECKSUM_FILE_NAME = "checksum"


def get_cache_root(numba_cache_directory: str, numpy_version: str) -> Path:
    """Return the cache directory for the current sources, under `numba_cache_directory` unless that is empty."""
    package_directory, digest = Path(__file__).parents[1], hashlib.sha256(numpy_version.encode())
    for entry in sorted(package_directory.iterdir()):
        if entry.name not in PACKAGES_WITHOUT_KERNELS:
            for path in [entry] if entry.suffix == ".py" else sorted(entry.rglob("*.py")):
                digest.update(path.read_bytes())
    # Unlike Path.home, expanduser does not raise for a user without a home directory.
    user_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(numba_cache_directory or user_directory, "bnp_audition", digest.hexdigest()[:16])


def delete_if_corrupt(directory: Path) -> None:
    """Delete the files in `directory` unless they match its checksum. Raise OSError if they cannot be deleted."""
    if not _matches_checksum(directory):
        for path in directory.glob("*.nb[ci]"):
            path.unlink(missing_ok=True)


def update_checksum(directory: Path) -> None:
    """Record the checksum of the files in `directory`. After a failed write, the next process compiles again."""
    if not _matches_checksum(directory):
        with suppress(OSError):
            (directory / _CHECKSUM_FILE_NAME).write_bytes(_compute_checksum(directory))


def _matches_checksum(directory: Path) -> bool:
    try:
        return (directory / _CHECKSUM_FILE_NAME).read_bytes() == _compute_checksum(directory)
    except OSError:
        return False


def _compute_checksum(directory: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.glob("*.nb[ci]")))).digest()
