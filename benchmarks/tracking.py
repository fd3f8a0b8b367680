"""Tracking of walking speakers and from a moving robot, and the comparison with thresholds of Otsuka's chapter 7."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import odas
from benchmarks.metrics import TrackingMetrics
from benchmarks.scenes import Scene, simulate_room_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.localization.music import MusicStream
from bnp_audition.localization.peak_picking import find_peaks, interpolate_peak_azimuth_deg
from bnp_audition.simulation.mobile_robot import simulate_mobile_robot
from bnp_audition.simulation.signals import gate_signal, synthesize_music
from bnp_audition.utils.array_types import Array

_DURATION_S = 20
_RT60S_S = (0.25, 0.7)
_REPETITION_COUNT = 2  # scenes for each array and room
_THRESHOLDS_DB = (10, 13, 16, 19, 22)


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the tables `tracking` and `thresholds`, with speech from `corpus`."""
    walking_scenes = {
        (count, rt60_s): [_simulate_walking_speakers(corpus, count, rt60_s) for _ in range(_REPETITION_COUNT)]
        for count in (4, 8)
        for rt60_s in _RT60S_S
    }
    suites = {
        "walking": [(scene, api.Robot()) for scenes in walking_scenes.values() for scene in scenes],
        "driving": [_simulate_driving_robot(corpus, rt60_s) for rt60_s in _RT60S_S * _REPETITION_COUNT],
    }
    yield _compare_trackers(suites)
    yield _compare_with_thresholds(walking_scenes)


def _simulate_walking_speakers(corpus: SpeechCorpus, microphone_count: int, rt60_s: float) -> Scene:
    """Return a scene of two speakers who start and stop speaking, and whose trajectories cross."""
    first, second = corpus.draw_signals(2, _DURATION_S)
    signals = [gate_signal(first, SAMPLE_RATE, (1, 8), (10, 19)), gate_signal(second, SAMPLE_RATE, (4, 16))]
    azimuths_deg = corpus.rng.uniform(0, 360) + np.array([np.linspace(-90, 70, 81), np.linspace(110, -30, 81)])
    return simulate_room_scene(signals, microphone_count, rt60_s, corpus.rng, azimuths_deg)


def _simulate_driving_robot(corpus: SpeechCorpus, rt60_s: float) -> tuple[Scene, api.Robot]:
    (speech,) = corpus.draw_signals(1, _DURATION_S)
    music = synthesize_music(_DURATION_S, SAMPLE_RATE, corpus.rng)
    simulation = simulate_mobile_robot(speech, music, rt60_s, corpus.rng)
    scene = Scene(simulation.array, simulation.audio, [speech, music], simulation.azimuths_deg)
    return scene, api.Robot(odometry=simulation.poses)


def _compare_trackers(suites: dict[str, list[tuple[Scene, api.Robot]]]) -> Table:
    methods = ["auto", "music", "ODAS"] if odas.CHECKOUT_DIRECTORY else ["auto", "music"]
    table = Table("tracking", ["Scenes", "Method", "F1", "Error", "Id switches"])
    for suite_name, cases in suites.items():
        for method in methods:
            metrics = TrackingMetrics()
            for scene, robot in cases:
                if method == "ODAS":
                    metrics.add_scene(odas.track_sources(scene.audio, scene.array), scene)
                else:
                    metrics.add_scene(_track_sources(scene, method=method, robot=robot), scene)
            table.add_row(suite_name, method, *metrics.format_cells())
    return table


def _compare_with_thresholds(scenes_by_condition: dict[tuple[int, float], list[Scene]]) -> Table:
    table = Table("thresholds", ["Microphones", "RT60 (s)", "`music`", *(f"{level} dB" for level in _THRESHOLDS_DB)])
    for condition, scenes in scenes_by_condition.items():
        tracker_metrics = TrackingMetrics()
        metrics_by_threshold = {threshold_db: TrackingMetrics() for threshold_db in _THRESHOLDS_DB}
        for scene in scenes:
            tracker_metrics.add_scene(_track_sources(scene, method="music"), scene)
            for threshold_db, metrics in metrics_by_threshold.items():
                metrics.add_scene(_detect_music_peaks(scene, threshold_db), scene)
        all_metrics = (tracker_metrics, *metrics_by_threshold.values())
        table.add_row(*condition, *(f"{metrics.f1:.2f}" for metrics in all_metrics))
    return table


def _track_sources(scene: Scene, **options: Any) -> Array:
    """Return the active sources from `api.track` with `options`, as estimates for `TrackingMetrics`."""
    updates = api.track(scene.audio, scene.array, rate=SAMPLE_RATE, progress=False, **options).steps
    estimates = [
        (update.sample / SAMPLE_RATE, source.id, source.azimuth_deg)
        for update in updates
        for source in update.sources
        if source.active
    ]
    return np.reshape(estimates, (-1, 3))


def _detect_music_peaks(scene: Scene, threshold_db: float) -> Array:
    """Return the MUSIC peaks above `threshold_db` as estimates for `TrackingMetrics`, with their rank as the id."""
    music = MusicStream(scene.array, SAMPLE_RATE)
    estimates = [
        (number * music.interval_samples / SAMPLE_RATE, rank, interpolate_peak_azimuth_deg(spectrum, index, music.grid))
        for number, spectrum in enumerate(music.process(scene.audio), start=1)
        for rank, index in enumerate(find_peaks(spectrum, circular=True)[: music.max_sources])
        if spectrum[index] > threshold_db
    ]
    return np.reshape(estimates, (-1, 3))
