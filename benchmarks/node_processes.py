"""Runs the nodes as processes whose CPU and memory use can be measured. Importing it confines DDS to this machine."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil

from bnp_audition.nodes.launch.graph import NodeDescription
from bnp_audition.nodes.launch.processes import isolate_dds, make_node_command, stop_processes

BYTES_PER_MB = 2**20

isolate_dds(os.environ)


@contextmanager
def run_graph(graph: Sequence[NodeDescription]) -> Iterator[dict[str, psutil.Process]]:
    """Start the nodes of `graph`, yield their processes by executable name, and stop them at the end."""
    processes = {
        node.executable: subprocess.Popen(
            make_node_command(node.executable, node.parameters, parameter_files=node.parameter_files),
            stderr=subprocess.DEVNULL,
        )
        for node in graph
    }
    try:
        yield {name: psutil.Process(process.pid) for name, process in processes.items()}
    finally:
        stop_processes(processes.values())
