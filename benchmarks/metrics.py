"""Metrics that compare separation, localization and tracking results with a scene's ground truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pystoi import stoi
from scipy import fft
from scipy.linalg import solve_toeplitz
from scipy.optimize import linear_sum_assignment

from benchmarks.scenes import Scene
from benchmarks.speech_corpus import SAMPLE_RATE
from bnp_audition.utils.angles import wrap_angle_deg
from bnp_audition.utils.array_types import Array

_DIRECT_TAP_COUNT = 512  # the length of the filter on the reference that does not count as distortion
_MAX_ERROR_DEG = 30.0  # also the error of a source that was not detected
_MATCH_GATE_DEG = 15.0
_UNMATCHABLE_COST = 1e3
_FRAME_RATE_HZ = 10  # of the tracking metrics
_COLLAR_FRAME_COUNT = 5  # on each side of the start and the end of a source's activity
_TIME_TOLERANCE_S = 0.001


def compute_explained_fraction(estimate: Array, reference: Array, tap_count: int = _DIRECT_TAP_COUNT) -> float:
    """Return the fraction of the estimate's energy that the least-squares FIR filter on the reference explains.

    Args:
        estimate: A signal of shape (samples,).
        reference: The anechoic source signal, of shape (samples,).
        tap_count: The length of the filter.
    """
    fft_length = fft.next_fast_len(len(reference) + tap_count)
    reference_spectrum = fft.rfft(reference, fft_length)
    autocorrelation, cross_correlation = (
        fft.irfft(spectrum * reference_spectrum.conj(), fft_length)[:tap_count]
        for spectrum in (reference_spectrum, fft.rfft(estimate, fft_length))
    )
    autocorrelation[0] *= 1 + 1e-9  # diagonal loading
    explained_energy = cross_correlation @ solve_toeplitz(autocorrelation, cross_correlation)
    return float(explained_energy / (np.square(estimate, dtype=float).sum() + 1e-30))


def compute_sdr_db(estimate: Array, reference: Array) -> float:
    """Return the signal-to-distortion ratio of `estimate` against `reference`, both of shape (samples,)."""
    fraction = np.clip(compute_explained_fraction(estimate, reference), 1e-9, 1 - 1e-9)
    return float(10 * np.log10(fraction / (1 - fraction)))


def assign_outputs(outputs: Sequence[Array], scene: Scene) -> list[Array]:
    """Return one of the first N + 1 `outputs` for each of the N sources of `scene`, so that the total SDR is highest.

    A source that is left without an output gets the first microphone's signal.
    """
    source_count = len(scene.source_signals)
    candidates = outputs[: source_count + 1]
    sdrs_db = [[compute_sdr_db(output, reference) for output in candidates] for reference in scene.source_signals]
    assigned = [scene.audio[:, 0]] * source_count
    for source, output in zip(*linear_sum_assignment(-np.reshape(sdrs_db, (source_count, -1))), strict=True):
        assigned[source] = candidates[output]
    return assigned


def compute_quality_gains(outputs: Sequence[Array], scene: Scene) -> Array:
    """Return the mean gains in SDR (dB) and STOI of `outputs` over the first microphone of `scene`, of shape (2,)."""
    mixture = scene.audio[:, 0]

    def compute_quality(estimate: Array, reference: Array) -> Array:
        delay = fft.irfft(fft.rfft(mixture) * fft.rfft(reference).conj())[:_DIRECT_TAP_COUNT].argmax()
        return np.array([compute_sdr_db(estimate, reference), stoi(np.roll(reference, delay), estimate, SAMPLE_RATE)])

    gains = [
        compute_quality(output, reference) - compute_quality(mixture, reference)
        for output, reference in zip(assign_outputs(outputs, scene), scene.source_signals, strict=True)
    ]
    return np.mean(gains, axis=0)


def compute_direction_errors_deg(estimated_deg: Sequence[float], true_deg: Sequence[float] | Array) -> Array:
    """Return the error for each of the N azimuths `true_deg`, optimally assigned to the first N of `estimated_deg`."""
    distances_deg = abs(wrap_angle_deg(np.subtract.outer(true_deg, estimated_deg[: len(true_deg)])))
    errors_deg = np.full(len(true_deg), _MAX_ERROR_DEG)
    rows, columns = linear_sum_assignment(distances_deg)
    errors_deg[rows] = distances_deg[rows, columns].clip(max=_MAX_ERROR_DEG)
    return errors_deg


@dataclass
class TrackingMetrics:
    """Accumulates tracking errors over scenes, in frames of 0.1 s.

    An estimate within 15° of an active source is a match. Within 0.5 s of the start or the end of a source's activity,
    neither its presence nor its absence is scored.
    """

    match_errors_deg: list[float] = field(default_factory=list)
    miss_count: int = 0
    false_positive_count: int = 0
    id_switch_count: int = 0

    def add_scene(self, estimates: Array, scene: Scene) -> None:
        """Score `estimates` for `scene`. They have shape (estimates, 3): time (s), track id and azimuth (degrees)."""
        times_s = np.arange(1, int(_FRAME_RATE_HZ * scene.duration_s) + 1) / _FRAME_RATE_HZ
        trajectory_times_s = np.linspace(0, scene.duration_s, scene.azimuths_deg.shape[1])
        true_azimuths_deg = np.array(
            [np.interp(times_s, trajectory_times_s, np.unwrap(row, period=360)) for row in scene.azimuths_deg]
        )
        may_be_active, must_be_active = _compute_activity(scene, len(times_s))
        sources = range(len(scene.source_signals))
        id_by_source: dict[int, float] = {}
        for frame, time_s in enumerate(times_s):
            end_s = time_s + _TIME_TOLERANCE_S
            is_in_frame = (estimates[:, 0] > end_s - 1 / _FRAME_RATE_HZ) & (estimates[:, 0] <= end_s)
            azimuth_by_id = {track_id: azimuth_deg for _, track_id, azimuth_deg in estimates[is_in_frame]}
            track_ids = list(azimuth_by_id)
            errors_deg = abs(wrap_angle_deg(np.subtract.outer(true_azimuths_deg[:, frame], [*azimuth_by_id.values()])))
            errors_deg[(errors_deg > _MATCH_GATE_DEG) | ~may_be_active[:, frame, None]] = _UNMATCHABLE_COST
            # As in CLEAR MOT, a match from the previous frame is preferred while it is within the gate.
            was_matched = np.equal.outer([id_by_source.get(source, np.nan) for source in sources], track_ids)
            assignment = zip(*linear_sum_assignment(errors_deg - _MATCH_GATE_DEG * was_matched), strict=True)
            matches = {source: track for source, track in assignment if errors_deg[source, track] <= _MATCH_GATE_DEG}
            self.false_positive_count += len(track_ids) - len(matches)
            for source in sources:
                if not must_be_active[source, frame]:
                    id_by_source.pop(source, None)
                elif source in matches:
                    track_id = track_ids[matches[source]]
                    self.match_errors_deg.append(errors_deg[source, matches[source]])
                    if id_by_source.get(source, track_id) != track_id:
                        self.id_switch_count += 1
                    id_by_source[source] = track_id
                else:
                    self.miss_count += 1

    @property
    def f1(self) -> float:
        match_count = len(self.match_errors_deg)
        return 2 * match_count / max(2 * match_count + self.miss_count + self.false_positive_count, 1)

    def format_cells(self) -> tuple[str, str, int]:
        """Return the table cells for the F1 score, the mean error of the matches and the number of id switches."""
        mean_error = f"{np.mean(self.match_errors_deg):.1f}°" if self.match_errors_deg else "–"
        return f"{self.f1:.2f}", mean_error, self.id_switch_count


def _compute_activity(scene: Scene, frame_count: int) -> tuple[Array, Array]:
    """Return whether each source is active in any, and in all, frames of the collar. Both are (sources, frames)."""
    sample_count = frame_count * SAMPLE_RATE // _FRAME_RATE_HZ
    is_active = [signal[:sample_count].reshape(frame_count, -1).any(axis=1) for signal in scene.source_signals]
    padded = np.pad(is_active, ((0, 0), (_COLLAR_FRAME_COUNT, _COLLAR_FRAME_COUNT)))
    collars = np.lib.stride_tricks.sliding_window_view(padded, 2 * _COLLAR_FRAME_COUNT + 1, axis=1)
    return collars.any(axis=2), collars.all(axis=2)
