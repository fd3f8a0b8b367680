"""Runs nodes as local processes without `launch`, for the demo, the tests and the benchmarks."""

from __future__ import annotations

import json
import os
import random
import signal
import subprocess
import time
import uuid
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix

from bnp_audition.errors import InputError
from bnp_audition.nodes import FAST_DDS_PROFILE_VARIABLES
from bnp_audition.nodes.launch.graph import NodeDescription

_STOP_TIMEOUT_S = 10
_MIDDLEWARE_VARIABLE_PREFIXES = (
    "CYCLONEDDS_",
    "FASTDDS_",
    "FASTRTPS_",
    "RMW_",
    "ROS2_EASY_MODE",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_SECURITY_",
    "ROS_STATIC_PEERS",
    "ROS_SUPER_CLIENT",
    "ZENOH_",
)


def isolate_dds(environment: MutableMapping[str, str]) -> None:
    """Change `environment` so that ROS 2 uses Fast DDS on this machine only, in a random domain.

    A discovery server, static peers, a profile or another middleware would each override the discovery range.
    """
    for name in [name for name in environment if name.startswith(_MIDDLEWARE_VARIABLE_PREFIXES)]:
        del environment[name]
    environment["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    environment["ROS_DOMAIN_ID"] = str(random.randint(30, 101))
    environment["SKIP_DEFAULT_XML_FILE"] = "1"  # Fast DDS would read a profile from the working directory
    environment.update(FAST_DDS_PROFILE_VARIABLES)


def make_isolation_arguments() -> list[str]:
    """Return ROS arguments for a new, unique namespace, since another graph on this machine may use the domain."""
    namespace = f"/bnp_audition_{uuid.uuid4().hex[:8]}"
    return ["-r", f"__ns:={namespace}", "-r", "/diagnostics:=diagnostics"]


def make_node_command(
    executable: str, parameters: Mapping[str, Any], *ros_arguments: str, parameter_files: Iterable[Path] = ()
) -> list[str]:
    """Return the command line of a node.

    Args:
        executable: The name of the installed executable.
        parameters: The parameter values, which override those in the files.
        ros_arguments: Further ROS arguments, such as remappings.
        parameter_files: The YAML files of parameters.
    """
    command = [str(Path(get_package_prefix("bnp_audition"), "lib", "bnp_audition", executable)), "--ros-args"]
    for path in parameter_files:
        command += ["--params-file", str(path)]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return [*command, *ros_arguments]


def stop_processes(processes: Iterable[subprocess.Popen[Any]]) -> None:
    """Interrupt `processes`, and kill those that have not exited after a timeout."""
    running = [process for process in processes if process.poll() is None]
    for process in running:
        process.send_signal(signal.SIGINT)
    for process in running:
        try:
            process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def run_graph_locally(graph: Sequence[NodeDescription], timeout_s: float) -> None:
    """Run a `graph` that plays a file, isolated from all other nodes, until it ends or `timeout_s` have passed."""
    environment, ros_arguments, deadline = dict(os.environ), make_isolation_arguments(), time.monotonic() + timeout_s
    isolate_dds(environment)
    processes = [
        subprocess.Popen(
            make_node_command(node.executable, node.parameters, *ros_arguments, parameter_files=node.parameter_files),
            env=environment,
        )
        for node in graph
    ]
    try:
        while time.monotonic() < deadline:
            for node, process in zip(graph, processes, strict=True):
                if exit_status := process.poll():
                    raise InputError(f"The {node.executable} node exited with status {exit_status}; see its log above.")
            if all(process.poll() == 0 for node, process in zip(graph, processes, strict=True) if node.ends_run):
                return
            time.sleep(0.05)
        raise InputError(f"The nodes did not finish within {timeout_s:g} s; see their log above.")
    finally:
        stop_processes(processes)
