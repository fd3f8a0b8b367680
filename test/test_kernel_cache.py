"""Each test runs a kernel in new processes, from a copy of the package, so that it can edit the sources."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bnp_audition

KERNEL_SOURCE = """
from bnp_audition.dsp.jit import kernel
from bnp_audition.dsp.nested.constants import OFFSET

@kernel
def add_offset(value):
    return value + OFFSET

@kernel
def add_offset_twice(value):
    return add_offset(add_offset(value))
"""
PROGRAM = "from bnp_audition.dsp.nested.kernels import add_offset_twice; print(add_offset_twice(1))"


@pytest.fixture
def nested_package(tmp_path):
    source_directory, copy_directory = Path(bnp_audition.__file__).parent, tmp_path / "bnp_audition"
    shutil.copytree(source_directory / "dsp", copy_directory / "dsp", ignore=shutil.ignore_patterns("__pycache__"))
    directory = copy_directory / "dsp" / "nested"
    directory.mkdir()
    for package in (copy_directory, directory):
        (package / "__init__.py").touch()
    (directory / "kernels.py").write_text(KERNEL_SOURCE)
    (directory / "constants.py").write_text("OFFSET = 10")
    return directory


@pytest.fixture
def run_kernel(nested_package, tmp_path):
    """Return a function that returns the kernel's result and whether the process compiled it."""

    def run(preamble=""):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "XDG_CACHE_HOME": str(tmp_path / "xdg")}
        command = [sys.executable, "-B", "-c", preamble + PROGRAM]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return int(result.stdout), "Compiling" in result.stderr

    return run


def test_kernel_is_cached_until_a_constant_in_another_file_changes(run_kernel, nested_package):
    assert [run_kernel(), run_kernel()] == [(21, True), (21, False)]
    (nested_package / "constants.py").write_text("OFFSET = 20")
    assert run_kernel() == (41, True)


def test_corrupt_cache_files_are_replaced(run_kernel, tmp_path):
    run_kernel()
    corruptions = [
        ("*.nbi", lambda content: b""),
        ("*.nbc", lambda content: content[: len(content) // 2]),
        ("*.nbc", lambda content: content[:512] + bytes(1024) + content[1536:]),
        ("checksum", lambda content: b""),
    ]
    for pattern, corrupt in corruptions:
        (path,) = (tmp_path / "cache").rglob(pattern)
        path.write_bytes(corrupt(path.read_bytes()))
        assert run_kernel() == (21, True), pattern
    assert run_kernel() == (21, False)


def test_unwritable_cache_directory_does_not_fall_back_to_a_stale_one(run_kernel, nested_package, tmp_path):
    (tmp_path / "cache").write_text("A file blocks the directory, also for root.")
    assert run_kernel() == (21, True)
    (nested_package / "constants.py").write_text("OFFSET = 20")
    assert run_kernel() == (41, True)
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("max_file_bytes", [0, 4096])
def test_kernel_runs_when_writing_the_cache_fails(max_file_bytes, run_kernel):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes}, {max_file_bytes})); "
    assert [run_kernel(limit), run_kernel(), run_kernel()] == [(21, True), (21, True), (21, False)]
