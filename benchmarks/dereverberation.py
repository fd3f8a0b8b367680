"""Dereverberation quality against nara_wpe, and the inferred prediction order against the best fixed order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.baselines import dereverberate_with_nara_wpe
from benchmarks.metrics import compute_quality_gains
from benchmarks.scenes import Scene, simulate_room_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.dereverberation.wpe import dereverberate_spectra, make_wpe_framing
from bnp_audition.dsp.stft import compute_stft
from bnp_audition.utils.array_types import Audio

_DURATION_S = 10
_RT60S_S = (0.15, 0.3, 0.6, 0.9)
_FIXED_ORDERS = (4, 8, 16, 24, 32, 48)
_ORDER_BAND_HZ = (200, 4000)  # the band over which the median order is taken
_METHODS: dict[str, Callable[[Audio], Audio]] = {
    "`dereverb`": partial(api.dereverberate, rate=SAMPLE_RATE, progress=False),
    "`dereverb --stream`": partial(api.dereverberate, rate=SAMPLE_RATE, stream=True, progress=False),
    "nara_wpe, 10 taps, delay 3": partial(dereverberate_with_nara_wpe, tap_count=10, delay_frames=3),
    "nara_wpe, 20 taps, delay 2": partial(dereverberate_with_nara_wpe, tap_count=20, delay_frames=2),
}


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the tables `dereverberation` and `room_orders`, with speech from `corpus`."""
    gains_by_method = defaultdict(list)
    order_table = Table("room_orders", ["RT60 (s)", "Median order", "SDR gain", "Best fixed order", "Its SDR gain"])
    for rt60_s in _RT60S_S:
        scenes = {
            count: simulate_room_scene(corpus.draw_signals(1, _DURATION_S), count, rt60_s, corpus.rng)
            for count in (4, 8)
        }
        for name, dereverberate in _METHODS.items():
            for scene in scenes.values():
                gains_by_method[name].append(compute_quality_gains([dereverberate(scene.audio)[:, 0]], scene))
        fixed_gains_db = [_compute_sdr_gain_db(scenes[4], order) for order in _FIXED_ORDERS]
        order_table.add_row(
            rt60_s,
            f"{_infer_median_order(scenes[4].audio):.0f}",
            f"{_compute_sdr_gain_db(scenes[4], None):+.1f} dB",
            _FIXED_ORDERS[np.argmax(fixed_gains_db)],
            f"{max(fixed_gains_db):+.1f} dB",
        )
    method_table = Table("dereverberation", ["Method", "SDR gain", "STOI gain"])
    for name, gains in gains_by_method.items():
        sdr_gain_db, stoi_gain = np.mean(gains, axis=0)
        method_table.add_row(name, f"{sdr_gain_db:+.1f} dB", f"{stoi_gain:+.3f}")
    yield method_table
    yield order_table


def _compute_sdr_gain_db(scene: Scene, order: int | None) -> float:
    output = api.dereverberate(scene.audio, rate=SAMPLE_RATE, order=order, progress=False)
    return float(compute_quality_gains([output[:, 0]], scene)[0])


def _infer_median_order(audio: Audio) -> float:
    framing, band = make_wpe_framing(SAMPLE_RATE)
    _, orders = dereverberate_spectra(compute_stft(audio, framing)[:, band])
    return float(np.median(orders[framing.get_band(*_ORDER_BAND_HZ)]))
