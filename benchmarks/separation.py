"""Separation against the baselines on the grid of Otsuka's chapter 3, and chapter 4's direct-to-reverberant ratios."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks import baselines
from benchmarks.metrics import (
    assign_outputs,
    compute_direction_errors_deg,
    compute_explained_fraction,
    compute_quality_gains,
)
from benchmarks.scenes import Scene, simulate_room_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.utils.array_types import Array

_DURATION_S = 10
_RT60S_S = (0.15, 0.4, 0.6)
_MICROPHONE_COUNTS = (2, 4, 8)
_SOURCE_COUNTS = (2, 3)
_OPTIONS_BY_METHOD: dict[str, dict[str, Any]] = {
    "`auto`": {},
    "`auto --stream`": {"stream": True},
    "`hdp`": {"method": "hdp"},
}
_BASELINE = "nara_wpe + AuxIVA; NormMUSIC"
_SAMPLER_METHODS = ("hdp", "cascade", "single", "dpar")
_REVERBERATION_TAP_COUNT = 6400  # 400 ms


class _Result(NamedTuple):
    sdr_gain_db: float
    stoi_gain: float
    direction_error_deg: float
    count_accuracy: float  # 1 if the number of sources is correct, 0 if not, and NaN if it was given


type _ResultGrid = dict[tuple[int, int, float], dict[str, _Result]]  # by microphones, sources and RT60, then by method


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the tables `separation`, `grid` and `dpar`, with speech from `corpus`."""
    results: _ResultGrid = {}
    for microphone_count, source_count, rt60_s in itertools.product(_MICROPHONE_COUNTS, _SOURCE_COUNTS, _RT60S_S):
        signals = corpus.draw_signals(source_count, _DURATION_S)
        scene = simulate_room_scene(signals, microphone_count, rt60_s, corpus.rng)
        results[microphone_count, source_count, rt60_s] = _evaluate_methods(scene)
    yield _make_summary_table(results)
    yield _make_grid_table(results)
    yield _compare_samplers(corpus)


def separate_scene(scene: Scene, **options: Any) -> tuple[list[Array], list[float]]:
    """Return the signals and the azimuths in degrees that `api.separate` with `options` estimates for `scene`."""
    sources = api.separate(scene.audio, scene.array, rate=SAMPLE_RATE, progress=False, **options).sources
    return [source.audio for source in sources], [source.azimuth_deg for source in sources]


def _evaluate_methods(scene: Scene) -> dict[str, _Result]:
    source_count = len(scene.source_signals)

    def score_outputs(outputs: Sequence[Array], azimuths_deg: Sequence[float], count_accuracy: float) -> _Result:
        sdr_gain_db, stoi_gain = compute_quality_gains(outputs, scene)
        error_deg = compute_direction_errors_deg(azimuths_deg, scene.azimuths_deg[:, 0]).mean()
        return _Result(sdr_gain_db, stoi_gain, error_deg, count_accuracy)

    results = {}
    for method, options in _OPTIONS_BY_METHOD.items():
        outputs, azimuths_deg = separate_scene(scene, **options)
        results[method] = score_outputs(outputs, azimuths_deg, float(len(outputs) == source_count))
    results[_BASELINE] = score_outputs(
        baselines.separate_with_wpe_and_auxiva(scene.audio, source_count),
        baselines.locate_with_normmusic(scene.audio, scene.array, source_count),
        np.nan,
    )
    return results


def _make_summary_table(results: _ResultGrid) -> Table:
    table = Table("separation", ["Method", "SDR gain", "STOI gain", "Direction error", "Correct count"])
    for method in (*_OPTIONS_BY_METHOD, _BASELINE):
        mean = _Result(*np.mean([scene_results[method] for scene_results in results.values()], axis=0))
        table.add_row(
            method,
            f"{mean.sdr_gain_db:+.1f} dB",
            f"{mean.stoi_gain:+.2f}",
            f"{mean.direction_error_deg:.1f}°",
            "given" if np.isnan(mean.count_accuracy) else f"{mean.count_accuracy:.0%}",
        )
    return table


def _make_grid_table(results: _ResultGrid) -> Table:
    methods = ("`auto`", "`hdp`")
    table = Table(
        "grid",
        ["Microphones", "Sources", *methods, "Baseline", "Error: `auto`, `hdp`", "Correct counts: `auto`, `hdp`"],
    )
    for microphone_count, source_count in itertools.product(_MICROPHONE_COUNTS, _SOURCE_COUNTS):
        rooms = [results[microphone_count, source_count, rt60_s] for rt60_s in _RT60S_S]
        gains = (" / ".join(f"{room[method].sdr_gain_db:.1f}" for room in rooms) for method in (*methods, _BASELINE))
        errors = (f"{np.mean([room[method].direction_error_deg for room in rooms]):.1f}°" for method in methods)
        counts = (f"{sum(room[method].count_accuracy for room in rooms):.0f}/{len(rooms)}" for method in methods)
        table.add_row(microphone_count, source_count, *gains, ", ".join(errors), ", ".join(counts))
    return table


def _compare_samplers(corpus: SpeechCorpus) -> Table:
    results = defaultdict(list)
    for (microphone_count, source_count), rt60_s in itertools.product(((2, 3), (4, 2), (4, 3)), _RT60S_S[1:]):
        signals = corpus.draw_signals(source_count, _DURATION_S)
        scene = simulate_room_scene(signals, microphone_count, rt60_s, corpus.rng)
        for method in _SAMPLER_METHODS:
            outputs, _ = separate_scene(scene, method=method, sources=source_count)
            drr_db = np.mean(list(map(_compute_drr_db, assign_outputs(outputs, scene), signals)))
            results[method, microphone_count].append([drr_db, compute_quality_gains(outputs, scene)[0]])
    table = Table("dpar", ["Method", "DRR, 2 microphones", "SDR gain", "DRR, 4 microphones", "SDR gain"])
    for method in _SAMPLER_METHODS:
        means_db = [*np.mean(results[method, 2], axis=0), *np.mean(results[method, 4], axis=0)]
        table.add_row(f"`{method}`", *(f"{mean_db:.1f} dB" for mean_db in means_db))
    return table


def _compute_drr_db(output: Array, reference: Array) -> float:
    """Return the direct-to-reverberant ratio of `output`, at most 30 dB, corrected for the long filter's overfit."""
    direct_fraction = compute_explained_fraction(output, reference)
    total_fraction = compute_explained_fraction(output, reference, _REVERBERATION_TAP_COUNT)
    overfit_fraction = (1 - direct_fraction) * _REVERBERATION_TAP_COUNT / len(reference)
    reverberant_fraction = max(total_fraction - direct_fraction - overfit_fraction, 1e-3 * direct_fraction)
    return float(10 * np.log10(direct_fraction / reverberant_fraction))
