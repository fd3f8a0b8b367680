"""The CPU load, memory and latency of each node in real time, and of the whole `mobile_robot` graph."""

from __future__ import annotations

import itertools
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import rclpy

from benchmarks.node_processes import BYTES_PER_MB, run_graph
from benchmarks.recording_cache import RecordingCache
from benchmarks.scenes import ARRAYS_BY_MICROPHONE_COUNT
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition.datatypes import ONLINE_SAMPLE_RATE
from bnp_audition.messages.conversion import NS_PER_S, get_stamp_ns
from bnp_audition.nodes.common.transport import RELIABLE, get_message_class
from bnp_audition.nodes.launch.graph import LaunchArguments, NodeDescription, make_mobile_robot_graph, make_stereo_graph
from bnp_audition.settings import SamplerMethod, StereoMethod

_RECORDING_DURATION_S = 40
_FIRST_TRACK_TIMEOUT_S = 120
_WARM_UP_S = 3
_MEASUREMENT_S = 12
_SPIN_TIMEOUT_S = 0.05
_MAX_BEAMFORMER_CHUNK_LENGTH = 1024  # a longer chunk of under 1 s is the pre-roll of an utterance
_MESSAGE_TYPES_BY_TOPIC = {
    "sources": "bnp_audition/SourceDirectionArray",
    "separated": "bnp_audition/SourceAudio",
    "dereverberated": "bnp_audition/AudioFrame",
}
_TOPICS_BY_NODE = {
    "tracker": "sources",
    "stereo_doa": "sources",
    "separator": "separated",
    "dereverberator": "dereverberated",
}


@dataclass(frozen=True)
class _GraphMeasurement:
    cpu_percent_by_node: dict[str, float]
    resident_mb_by_node: dict[str, float]
    latencies_s_by_topic: dict[str, list[float]]
    time_to_first_track_s: float

    def format_node(self, name: str) -> str:
        """Return a table cell with the load, the memory and the 99th percentile of the latency of the node `name`."""
        latency_ms = 1000 * np.percentile(self.latencies_s_by_topic[_TOPICS_BY_NODE[name]], 99)
        return f"{self.cpu_percent_by_node[name]:.1f} %, {self.resident_mb_by_node[name]:.0f} MB, {latency_ms:.0f} ms"


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the tables `nodes`, `node_methods` and `graph`, with speech from `corpus`."""
    rclpy.init()
    with tempfile.TemporaryDirectory() as directory:
        recordings = RecordingCache(corpus, Path(directory))

        def make_arguments(microphone_count: int, rate: int) -> LaunchArguments:
            file, array = map(str, recordings.get_paths(microphone_count, rate, _RECORDING_DURATION_S))
            return LaunchArguments(array=array, file=file, output_dir=f"{directory}/out")

        yield _measure_default_methods(make_arguments)
        yield _measure_other_methods(make_arguments)
        yield _measure_mobile_robot_graph(make_arguments(8, SAMPLE_RATE))
    rclpy.shutdown()


def _measure_default_methods(make_arguments: Callable[[int, int], LaunchArguments]) -> Table:
    node_names = ("tracker", "separator", "dereverberator")
    table = Table("nodes", ["Microphones", "kHz", *(f"`{name}`" for name in node_names)])
    for microphone_count, rate in itertools.product(ARRAYS_BY_MICROPHONE_COUNT, (SAMPLE_RATE, 48_000)):
        graph = make_mobile_robot_graph(make_arguments(microphone_count, rate))
        measurement = _measure_graph([*graph, NodeDescription("dereverberator", {})])
        table.add_row(microphone_count, rate // 1000, *map(measurement.format_node, node_names))
    return table


def _measure_other_methods(make_arguments: Callable[[int, int], LaunchArguments]) -> Table:
    table = Table("node_methods", ["Node", "Method", "Microphones", "Load, memory, latency"])
    for name, method, microphone_count, make_graph in [
        ("tracker", "music", 4, make_mobile_robot_graph),
        *(("stereo_doa", method, 2, make_stereo_graph) for method in ("auto", *get_args(StereoMethod))),
        *(("separator", method, 4, make_mobile_robot_graph) for method in get_args(SamplerMethod)),
    ]:
        measurement = _measure_graph(make_graph(replace(make_arguments(microphone_count, SAMPLE_RATE), method=method)))
        table.add_row(f"`{name}`", f"`{method}`", microphone_count, measurement.format_node(name))
    return table


def _measure_mobile_robot_graph(arguments: LaunchArguments) -> Table:
    measurement = _measure_graph(make_mobile_robot_graph(arguments))
    cpu_percents, resident_mbs = measurement.cpu_percent_by_node, measurement.resident_mb_by_node
    table = Table("graph", ["Node", "Load", "MB"])
    for name in cpu_percents:
        table.add_row(name, f"{cpu_percents[name]:.1f} %", f"{resident_mbs[name]:.0f}")
    table.add_row("all", f"{sum(cpu_percents.values()):.1f} %", f"{sum(resident_mbs.values()):.0f}")
    table.add_row("first track after the start", f"{measurement.time_to_first_track_s:.1f} s", "")
    return table


def _measure_graph(graph: Sequence[NodeDescription]) -> _GraphMeasurement:
    """Run `graph`, and measure it for `_MEASUREMENT_S` from `_WARM_UP_S` after its first track."""
    node = rclpy.create_node("benchmark_monitor")
    latencies_s_by_topic: dict[str, list[float]] = defaultdict(list)
    track_times_s = []

    def on_message(topic: str, message: Any) -> None:
        if topic == "sources" and message.sources:
            track_times_s.append(time.monotonic())
        if topic == "separated" and _MAX_BEAMFORMER_CHUNK_LENGTH < len(message.audio.data) < ONLINE_SAMPLE_RATE:
            return
        latencies_s_by_topic[topic].append((time.time_ns() - get_stamp_ns(message)) / NS_PER_S)

    def spin_node(duration_s: float) -> None:
        deadline_s = time.monotonic() + duration_s
        while time.monotonic() < deadline_s:
            rclpy.spin_once(node, timeout_sec=_SPIN_TIMEOUT_S)

    for topic, message_type in _MESSAGE_TYPES_BY_TOPIC.items():
        node.create_subscription(get_message_class(message_type), topic, partial(on_message, topic), RELIABLE)
    # The visualizer builds its markers only while they have a subscriber.
    marker_class = get_message_class("visualization_msgs/MarkerArray")
    node.create_subscription(marker_class, "markers", lambda _: None, 10, raw=True)
    start_s = time.monotonic()
    with run_graph(graph) as processes:
        while not track_times_s:
            if time.monotonic() > start_s + _FIRST_TRACK_TIMEOUT_S:
                raise TimeoutError(f"{graph[0]} tracked no source within {_FIRST_TRACK_TIMEOUT_S} s.")
            spin_node(_SPIN_TIMEOUT_S)
        spin_node(_WARM_UP_S)
        latencies_s_by_topic.clear()
        for process in processes.values():
            process.cpu_percent()  # the first call starts the interval
        spin_node(_MEASUREMENT_S)
        cpu_percent_by_node = {name: process.cpu_percent() for name, process in processes.items()}
        resident_mb_by_node = {name: process.memory_info().rss / BYTES_PER_MB for name, process in processes.items()}
    node.destroy_node()
    return _GraphMeasurement(cpu_percent_by_node, resident_mb_by_node, latencies_s_by_topic, track_times_s[0] - start_s)
