"""Ding's tables 4.2, 4.1 and 3.2: plane waves on a 4 cm pair at 8 kHz, in diffuse white noise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import soxr

from benchmarks.metrics import compute_direction_errors_deg, compute_explained_fraction
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.settings import LocateMethod
from bnp_audition.simulation.free_field import make_stereo_array, simulate_diffuse_noise, simulate_plane_wave
from bnp_audition.utils.array_types import Array, Audio

_THESIS_RATE = 8000
_DURATION_S = 5
_TRIAL_COUNT = 10
_ARRAY = make_stereo_array(0.04)
_HIGH_SNR_DB = 30
_SIR_TAP_COUNT = 16

# Table 4.2: for each SNR in dB, the error on the second source at each of its azimuths.
_SECOND_AZIMUTHS_DEG = (20, 40, 60)
_THESIS_ERRORS_DEG = {20: (0.3, 0.9, 1.4), 10: (0.5, 0.9, 1.8), 5: (0.6, 1.7, 2.5)}
# Table 4.1: the estimated azimuths for each set of true azimuths.
_THESIS_ESTIMATES_DEG = {
    (4, 14): (4, 14),
    (51, 70): (48, 67),
    (23, 42): (25, 40),
    (4, 59): (4, 63),
    (-34, 14, 59): (-34, 15, 58),
    (-14, 14, 34): (-14, 14, 30),
}


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the tables `ding_4_2`, `ding_4_1` and `ding_3_2`, with speech from `corpus`."""
    yield _evaluate_localization_in_noise(corpus)
    yield _evaluate_localization_by_layout(corpus)
    yield _evaluate_separation(corpus)


def _evaluate_localization_in_noise(corpus: SpeechCorpus) -> Table:
    methods: tuple[LocateMethod, ...] = ("auto", "kde", "hough", "duet", "pca", "gcc")
    table = Table("ding_4_2", ["SNR", "Second source", "Thesis", *(f"`{method}`" for method in methods)])
    for snr_db, thesis_errors_deg in _THESIS_ERRORS_DEG.items():
        for azimuth_deg, thesis_error_deg in zip(_SECOND_AZIMUTHS_DEG, thesis_errors_deg, strict=True):
            true_deg = (0, azimuth_deg)
            mixtures = [_simulate_mixture(corpus, true_deg, snr_db)[0] for _ in range(_TRIAL_COUNT)]
            errors_deg = [_compute_errors_deg(mixtures, true_deg, method)[:, 1].mean() for method in methods]
            table.add_row(f"{snr_db} dB", f"{azimuth_deg}°", *(f"{e:.1f}°" for e in (thesis_error_deg, *errors_deg)))
    return table


def _evaluate_localization_by_layout(corpus: SpeechCorpus) -> Table:
    methods: tuple[LocateMethod, ...] = ("hough", "kde", "auto")
    table = Table("ding_4_1", ["Sources", "Thesis", *(f"`{method}`" for method in methods)])
    for true_deg, thesis_estimates_deg in _THESIS_ESTIMATES_DEG.items():
        mixtures = [_simulate_mixture(corpus, true_deg, _HIGH_SNR_DB)[0] for _ in range(_TRIAL_COUNT)]
        errors_deg = [
            compute_direction_errors_deg(thesis_estimates_deg, true_deg).mean(),
            *(np.median(_compute_errors_deg(mixtures, true_deg, method).mean(axis=1)) for method in methods),
        ]
        table.add_row(", ".join(f"{azimuth}°" for azimuth in true_deg), *(f"{error:.1f}°" for error in errors_deg))
    return table


def _evaluate_separation(corpus: SpeechCorpus) -> Table:
    table = Table("ding_3_2", ["Method", "SIR gain"], [("Thesis, in a real room", "6.2 dB")])
    scenes = [_simulate_mixture(corpus, (0, azimuth), _HIGH_SNR_DB) for azimuth in range(10, 81, 10) for _ in range(2)]
    for method in ("pca", "auto"):
        gains_db = []
        for audio, images in scenes:
            sources = api.separate(audio, _ARRAY, rate=_THESIS_RATE, method=method, sources=2).sources
            outputs = [source.audio for source in sources] or [audio[:, 0]]
            for target, interference in (images, images[::-1]):
                output_sir_db = max(_compute_sir_db(output, target, interference) for output in outputs)
                gains_db.append(output_sir_db - _compute_sir_db(audio[:, 0], target, interference))
        table.add_row(f"`{method}`", f"{np.mean(gains_db):.1f} dB")
    return table


def _simulate_mixture(corpus: SpeechCorpus, azimuths_deg: Sequence[float], snr_db: float) -> tuple[Audio, list[Array]]:
    """Return the noisy mixture, of shape (samples, 2), and each source's image at the first microphone."""
    signals = corpus.draw_signals(len(azimuths_deg), _DURATION_S)
    images = [
        simulate_plane_wave(soxr.resample(signal, SAMPLE_RATE, _THESIS_RATE), _ARRAY, _THESIS_RATE, azimuth_deg)
        for signal, azimuth_deg in zip(signals, azimuths_deg, strict=True)
    ]
    audio = np.sum(images, axis=0)
    noise = simulate_diffuse_noise(_ARRAY, _DURATION_S, _THESIS_RATE, corpus.rng)
    return audio + audio.std() * 10 ** (-snr_db / 20) * noise, [image[:, 0] for image in images]


def _compute_errors_deg(mixtures: Sequence[Audio], true_deg: Sequence[float], method: LocateMethod) -> Array:
    """Return the errors of `method`, which is given the number of sources, with shape (mixtures, sources)."""
    errors_deg = []
    for audio in mixtures:
        sources = api.locate(audio, _ARRAY, rate=_THESIS_RATE, method=method, sources=len(true_deg)).sources
        errors_deg.append(compute_direction_errors_deg([source.azimuth_deg for source in sources], true_deg))
    return np.array(errors_deg)


def _compute_sir_db(output: Array, target: Array, interference: Array) -> float:
    """Return the signal-to-interference ratio of `output`, with the filter's overfit removed from both energies."""
    overfit_fraction = _SIR_TAP_COUNT / len(output)
    target_fraction, interference_fraction = (
        max(compute_explained_fraction(output, reference, _SIR_TAP_COUNT) - overfit_fraction, 1e-4)
        for reference in (target, interference)
    )
    return float(10 * np.log10(target_fraction / interference_fraction))
