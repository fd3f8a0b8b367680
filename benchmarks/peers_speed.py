"""CPU time against the baselines, on the same audio in the same run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import baselines, odas
from benchmarks.scenes import simulate_room_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api

_DURATION_S = 20
_SOURCE_COUNT = 2
_REPETITION_COUNT = 2


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the table `peers_speed`, with speech from `corpus`."""
    table = Table("peers_speed", ["Task", "Microphones", "Load", "Baseline", "Its load"])
    for microphone_count in (4, 8):
        scene = simulate_room_scene(corpus.draw_signals(_SOURCE_COUNT, _DURATION_S), microphone_count, 0.4, corpus.rng)
        audio, array = scene.audio, scene.array
        tasks: list[tuple[str, Callable[[], object], str, Callable[[], object]]] = [
            (
                "`locate`",
                partial(api.locate, audio, array, rate=SAMPLE_RATE),
                "NormMUSIC",
                partial(baselines.locate_with_normmusic, audio, array, _SOURCE_COUNT),
            ),
            (
                "`separate`",
                partial(api.separate, audio, array, rate=SAMPLE_RATE),
                "nara_wpe + AuxIVA",
                partial(baselines.separate_with_wpe_and_auxiva, audio, _SOURCE_COUNT),
            ),
            (
                "`dereverb`",
                partial(api.dereverberate, audio, rate=SAMPLE_RATE),
                "nara_wpe, 10 taps",
                partial(baselines.dereverberate_with_nara_wpe, audio),
            ),
        ]
        if odas.CHECKOUT_DIRECTORY:
            run_tracker = partial(api.track, audio, array, rate=SAMPLE_RATE)
            tasks.append(("`track`", run_tracker, "ODAS", partial(odas.track_sources, audio, array)))
        for name, run_method, baseline_name, run_baseline in tasks:
            load, baseline_load = (f"{_measure_cpu_percent(run):.1f} %" for run in (run_method, run_baseline))
            table.add_row(name, microphone_count, load, baseline_name, baseline_load)
    table.rows.sort(key=lambda row: str(row[0]))
    yield table


def _measure_cpu_percent(run_task: Callable[[], object]) -> float:
    """Return the minimum CPU time of `run_task`, with its child processes, as a percentage of the audio's duration."""
    cpu_times_s = []
    for _ in range(_REPETITION_COUNT):
        start_s = sum(os.times()[:4])
        run_task()
        cpu_times_s.append(sum(os.times()[:4]) - start_s)
    return 100 * min(cpu_times_s) / _DURATION_S
