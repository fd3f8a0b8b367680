"""`tools/find-python`, on a PATH that holds only the programs that each test creates."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FIND_PYTHON = Path(__file__).parents[1] / "tools" / "find-python"
VERSION = "{}.{}".format(*sys.version_info)
INTERPRETER = Path(sys.base_prefix, "bin", f"python{VERSION}")


@pytest.fixture
def find_python(tmp_path):
    """Return a function that runs the script where `python3` fails, like a pyenv shim of a missing version."""
    directory = tmp_path / "bin"
    directory.mkdir()
    (directory / "dirname").symlink_to(shutil.which("dirname"))
    (directory / "python3").symlink_to(shutil.which("false"))

    def run(*arguments, **variables):
        environment = {"PATH": str(directory), "HOME": str(tmp_path), **variables}
        environment["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
        command = [shutil.which("bash"), FIND_PYTHON, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("location", [f"bin/python{VERSION}", f".pyenv/versions/{VERSION}.1/bin/python3"])
def test_finds_an_interpreter_on_the_path_or_in_pyenv(location, find_python, tmp_path):
    pytest.importorskip("ensurepip")
    (tmp_path / location).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / location).symlink_to(INTERPRETER)
    assert find_python("3.99", VERSION).stdout.strip() == str(tmp_path / location)
    assert find_python("3.99").returncode == 1


def test_without_an_interpreter_it_names_what_to_install(find_python):
    result = find_python()
    assert (result.returncode, result.stdout) == (1, "")
    assert "apt install python3.14-venv" in result.stderr


def test_with_ros_sourced_it_rejects_an_interpreter_that_cannot_import_rclpy(find_python):
    result = find_python(ROS_DISTRO="jazzy", PYTHON=str(INTERPRETER))
    assert (result.returncode, result.stdout) == (1, "")
    assert "rclpy" in result.stderr
