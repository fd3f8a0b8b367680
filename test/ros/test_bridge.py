"""The two packages named `audio_common_msgs` conflict, so each is built and tested in a separate process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bnp_audition.messages.audio_common import MGONZS13_DEFINITIONS, ROS_DRIVERS_DEFINITIONS

CMAKE_TEMPLATE = """cmake_minimum_required(VERSION 3.20)
project({name})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)
rosidl_generate_interfaces({name} {files} DEPENDENCIES std_msgs)
ament_package()
"""
MANIFEST_TEMPLATE = """<package format="3"><name>{name}</name><version>0.0.0</version><description>-</description>
<maintainer email="a@example.invalid">-</maintainer><license>-</license>
<member_of_group>rosidl_interface_packages</member_of_group><export><build_type>ament_cmake</build_type></export></package>
"""


PACKAGES_BY_VARIANT = {
    "ros-drivers": {
        "audio_common_msgs": ROS_DRIVERS_DEFINITIONS,
        "hri_msgs": {"IdsList": "std_msgs/Header header\nstring[] ids"},
    },
    "mgonzs13": {"audio_common_msgs": MGONZS13_DEFINITIONS},
}


def build_interface_packages(workspace, packages):
    """Build `packages`, which maps each package name to its message definitions, in the directory `workspace`."""
    for name, definitions in packages.items():
        directory = workspace / name
        (directory / "msg").mkdir(parents=True)
        for message_name, definition in definitions.items():
            (directory / "msg" / f"{message_name}.msg").write_text(definition + "\n")
        files = " ".join(f"msg/{message_name}.msg" for message_name in definitions)
        (directory / "package.xml").write_text(MANIFEST_TEMPLATE.format(name=name))
        (directory / "CMakeLists.txt").write_text(CMAKE_TEMPLATE.format(name=name, files=files))
    command = [sys.executable, "-m", "colcon", "build", "--cmake-args", f"-DPython3_EXECUTABLE={sys.executable}"]
    subprocess.run(command, cwd=workspace, check=True, capture_output=True)


@pytest.mark.parametrize("variant", PACKAGES_BY_VARIANT)
def test_bridge_converts_audio_common_input_and_publishes_the_separated_voice(variant, ros_context, tmp_path):
    build_interface_packages(tmp_path, PACKAGES_BY_VARIANT[variant])
    script = Path(__file__).with_name("run_bridge_graph.py")
    python_path = os.pathsep.join([str(script.parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": python_path}
    command = ["bash", "-c", 'source install/local_setup.bash && exec "$@"', "-", sys.executable, script, variant]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stdout + process.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["azimuths_deg"] == pytest.approx([60], abs=3)
    assert result["snr_db"] > 8
    assert result["voice_ids"] == (["voice_1"] if variant == "ros-drivers" else [])
