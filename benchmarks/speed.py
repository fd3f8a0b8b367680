"""The wall-clock time and peak memory of every method, through the command line and through the Python API.

A task is a subcommand with its options, such as `separate --method hdp`.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import soundfile

from benchmarks.recording_cache import RecordingCache
from benchmarks.scenes import ARRAYS_BY_MICROPHONE_COUNT
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.settings import SamplerMethod, StereoMethod

_DEFAULT_TASKS = ("track", "locate", "separate", "separate --stream", "dereverb", "dereverb --stream")
# Each case is a microphone count and a task.
_DEFAULT_CASES = [(4, task) for task in _DEFAULT_TASKS]
_MUSIC_AND_STEREO_CASES = [
    (4, "track --method music"),
    (4, "locate --method music"),
    *((2, f"track --method {method}") for method in get_args(StereoMethod)),
    *((2, f"locate --method {method}") for method in (*get_args(StereoMethod), "pca")),
    (2, "separate --method pca --sources 2"),
]
_SAMPLER_CASES = [
    (4, "locate --method hdp"),
    *((4, f"separate --method {method}") for method in get_args(SamplerMethod)),
]
_STARTUP_REPETITION_COUNT = 3
# Runs the command line, and then prints the process status, whose VmHWM is the peak resident memory in kB.
_PEAK_MEMORY_SCRIPT = """import runpy, sys
try: runpy.run_module("bnp_audition")
finally: print(open("/proc/self/status").read(), file=sys.stderr)
"""


class _ResourceUsage(NamedTuple):
    elapsed_s: float
    peak_mb: int


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the tables `starting`, `interfaces`, `sizes`, `large` and `lengths`, with speech from `corpus`."""
    with tempfile.TemporaryDirectory() as directory:
        recordings = RecordingCache(corpus, Path(directory))
        yield _measure_startup(recordings)
        yield _measure_interfaces(recordings)
        yield _measure_array_sizes(recordings)
        yield _measure_largest_inputs(recordings)
        yield _measure_long_recordings(recordings)


def _measure_startup(recordings: RecordingCache) -> Table:
    table = Table("starting", ["Command", "Seconds"])
    paths = recordings.get_paths(8, SAMPLE_RATE, 5)
    _measure_command("track", *paths)  # fills the kernel cache
    help_s = min(_measure_process(["--help"]).elapsed_s for _ in range(_STARTUP_REPETITION_COUNT))
    track_s = min(_measure_command("track", *paths).elapsed_s for _ in range(_STARTUP_REPETITION_COUNT))
    table.add_row("`--help`", f"{help_s:.2f}")
    table.add_row("`track` of 5 s, kernels cached", f"{track_s:.2f}")
    for task in ("track", "separate"):
        with tempfile.TemporaryDirectory() as empty_directory:
            usage = _measure_command(task, *paths, XDG_CACHE_HOME=empty_directory)
        table.add_row(f"`{task}` of 5 s, first run", f"{usage.elapsed_s:.0f}")
    return table


def _measure_interfaces(recordings: RecordingCache) -> Table:
    table = Table("interfaces", ["Command", "Microphones", "1 s: command", "API", "1 min: command", "API", "Peak MB"])
    for microphone_count, task in _DEFAULT_CASES + _MUSIC_AND_STEREO_CASES + _SAMPLER_CASES:
        short_paths = recordings.get_paths(microphone_count, SAMPLE_RATE, 1)
        long_paths = recordings.get_paths(microphone_count, SAMPLE_RATE, 60)
        _time_api_call(task, *short_paths)  # loads the modules and the kernels
        long_usage = _measure_command(task, *long_paths)
        times_s = (
            _measure_command(task, *short_paths).elapsed_s,
            _time_api_call(task, *short_paths),
            long_usage.elapsed_s,
            _time_api_call(task, *long_paths),
        )
        table.add_row(f"`{task}`", microphone_count, *(f"{time_s:.2f}" for time_s in times_s), long_usage.peak_mb)
    return table


def _measure_array_sizes(recordings: RecordingCache) -> Table:
    table = Table("sizes", ["Microphones", "kHz", *(f"`{task}`" for task in _DEFAULT_TASKS)])
    for microphone_count, rate in itertools.product(ARRAYS_BY_MICROPHONE_COUNT, (SAMPLE_RATE, 48_000)):
        usages = (_measure_command(task, *recordings.get_paths(microphone_count, rate, 60)) for task in _DEFAULT_TASKS)
        cells = (f"{usage.elapsed_s:.1f} s, {usage.peak_mb} MB" for usage in usages)
        table.add_row(microphone_count, rate // 1000, *cells)
    return table


def _measure_largest_inputs(recordings: RecordingCache) -> Table:
    """Measure each method other than the default at 48 kHz, with the most microphones that it accepts."""
    table = Table("large", ["Command", "Microphones", "Seconds", "Peak MB"])
    for microphone_count, task in _MUSIC_AND_STEREO_CASES + _SAMPLER_CASES:
        max_microphone_count = 2 if microphone_count == 2 else max(ARRAYS_BY_MICROPHONE_COUNT)
        usage = _measure_command(task, *recordings.get_paths(max_microphone_count, 48_000, 10))
        table.add_row(f"`{task}`", max_microphone_count, f"{usage.elapsed_s:.1f}", usage.peak_mb)
    return table


def _measure_long_recordings(recordings: RecordingCache) -> Table:
    table = Table("lengths", ["Command", "6 min", "1 hour", "Ratio", "Peak MB: 6 min", "1 hour"])
    for microphone_count, task in _DEFAULT_CASES + _MUSIC_AND_STEREO_CASES:
        if task.startswith("separate"):
            task += " --utterances"
        short, long = (
            _measure_command(task, *recordings.get_paths(microphone_count, SAMPLE_RATE, duration_s))
            for duration_s in (360, 3600)
        )
        times = (f"{short.elapsed_s:.1f} s", f"{long.elapsed_s:.0f} s", f"{long.elapsed_s / short.elapsed_s:.1f}")
        table.add_row(f"`{task}`", *times, short.peak_mb, long.peak_mb)
    return table


def _measure_process(arguments: Sequence[object], **environment: str) -> _ResourceUsage:
    """Run `bnp-audition` with `arguments` in a new process, with the additional variables in `environment`."""
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *map(str, arguments)]
    start_s = time.perf_counter()
    status = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stderr
    return _ResourceUsage(time.perf_counter() - start_s, int(status.partition("VmHWM:")[2].split()[0]) // 1024)


def _measure_command(task: str, recording_path: Path, array_path: Path, **environment: str) -> _ResourceUsage:
    subcommand, *options = task.split()
    with tempfile.TemporaryDirectory(dir=recording_path.parent) as output_directory:
        if subcommand != "dereverb":
            options += ["--array", str(array_path)]
        if subcommand != "locate":
            options += ["-o", f"{output_directory}/out.wav"]
        return _measure_process([subcommand, recording_path, *options], **environment)


def _time_api_call(task: str, recording_path: Path, array_path: Path) -> float:
    """Return the seconds that the API's equivalent of `task` takes on audio that is already in memory."""
    subcommand, *options = task.split()
    keywords: dict[str, Any] = {}
    if "--stream" in options:
        keywords["stream"] = True
    if "--method" in options:
        keywords["method"] = options[options.index("--method") + 1]
    if "--sources" in options:
        keywords["sources"] = int(options[options.index("--sources") + 1])
    audio, rate = soundfile.read(recording_path, dtype="float32")
    start_s = time.perf_counter()
    if subcommand == "dereverb":
        api.dereverberate(audio, rate=rate, progress=False, **keywords)
    else:
        getattr(api, subcommand)(audio, array_path, rate=rate, progress=False, **keywords)
    return time.perf_counter() - start_s
