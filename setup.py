"""Package layout for the wheel. The metadata is in pyproject.toml, and colcon builds with CMakeLists.txt."""

from setuptools import find_packages, setup

# Reading and writing bags needs the message definitions, so the wheel gets a copy of msg/.
MESSAGE_DEFINITIONS = "bnp_audition.messages.definitions"

setup(
    packages=[*find_packages(include=["bnp_audition", "bnp_audition.*"]), MESSAGE_DEFINITIONS],
    package_dir={"bnp_audition": "bnp_audition", MESSAGE_DEFINITIONS: "msg"},
    package_data={
        "bnp_audition": ["py.typed", "arrays/presets/*.yaml", "simulation/speech/*"],
        "bnp_audition.nodes": ["*.xml"],
        MESSAGE_DEFINITIONS: ["*.msg"],
    },
    include_package_data=False,
)
