"""The memory of the nodes while they process eight hours of audio, with muted intervals, as fast as possible."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import soundfile

from benchmarks.node_processes import BYTES_PER_MB, run_graph
from benchmarks.scenes import Scene, simulate_room_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.nodes.launch.graph import LaunchArguments, make_mobile_robot_graph
from bnp_audition.simulation.signals import gate_signal

_DURATION_S = 8 * 3600
_MEASUREMENT_TIMES_S = (3600, 4 * 3600, _DURATION_S - 180)  # the last is before the nodes exit
_SCENE_DURATION_S = 30
_SCENE_COUNT = 5
_MICROPHONE_COUNT = 4
_POLL_PERIOD_S = 0.2


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the table `soak`, with speech from `corpus`."""
    with tempfile.TemporaryDirectory() as directory:
        recording_path, array_path = _write_recording(corpus, Path(directory))
        output_directory = Path(directory, "out")
        arguments = LaunchArguments(
            array=str(array_path), file=str(recording_path), output_dir=str(output_directory), speed="0"
        )
        columns = []
        start_s = time.monotonic()
        with run_graph(make_mobile_robot_graph(arguments)) as processes:
            for measurement_time_s in _MEASUREMENT_TIMES_S:
                while _read_last_track_time_s(output_directory / "tracks.csv") < measurement_time_s:
                    for name, process in processes.items():
                        if process.status() == psutil.STATUS_ZOMBIE:
                            raise RuntimeError(f"The {name} node exited before {measurement_time_s} s of audio.")
                    time.sleep(_POLL_PERIOD_S)
                columns.append([f"{_get_private_memory_mb(process):.1f}" for process in processes.values()])
        table = Table("soak", ["Node", "MB after 1 h", "4 h", "8 h"], list(zip(processes, *columns, strict=True)))
        table.add_row("times real time", f"{_DURATION_S / (time.monotonic() - start_s):.0f}", "", "")
        yield table


def _simulate_conversation(corpus: SpeechCorpus) -> Scene:
    """Return a scene in which two speakers overlap, followed by a long pause."""
    first, second = corpus.draw_signals(2, _SCENE_DURATION_S)
    signals = [gate_signal(first, SAMPLE_RATE, (0, 8)), gate_signal(second, SAMPLE_RATE, (5, 14))]
    return simulate_room_scene(signals, _MICROPHONE_COUNT, 0.3, corpus.rng)


def _write_recording(corpus: SpeechCorpus, directory: Path) -> tuple[Path, Path]:
    """Write repeated scenes, with every seventh muted, and return the paths of the recording and its array file."""
    scenes = [_simulate_conversation(corpus) for _ in range(_SCENE_COUNT)]
    recording_path = directory / "soak.wav"
    array_path = directory / "array.yaml"
    array_path.write_text(api.array_to_yaml(scenes[0].array))
    with soundfile.SoundFile(recording_path, "w", SAMPLE_RATE, _MICROPHONE_COUNT, "PCM_16", format="RF64") as file:
        for index in range(_DURATION_S // _SCENE_DURATION_S):
            audio = scenes[index % _SCENE_COUNT].audio
            file.write(np.zeros_like(audio) if index % 7 == 3 else audio)
    return recording_path, array_path


def _get_private_memory_mb(process: psutil.Process) -> float:
    """Return the resident memory without shared pages. The kernel reclaims those over time, which could hide a leak."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / BYTES_PER_MB


def _read_last_track_time_s(table_path: Path) -> float:
    """Return the time in the last complete row of the growing CSV file `table_path`, or 0 while it has few rows."""
    if not table_path.exists() or table_path.stat().st_size < 1000:
        return 0
    with table_path.open("rb") as file:
        file.seek(-200, os.SEEK_END)
        return float(file.readlines()[-2].split(b",")[0])
