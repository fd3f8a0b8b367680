"""Time differences of arrival in short segments, and a robust model of how they vary with the azimuth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.self_calibration.onsets import WeightedOnsets
from bnp_audition.utils.array_types import Array

SEGMENT_S = 0.125
MIN_COHERENCE = 0.6
"""The smallest cross-correlation peak of a directional sound. A plane wave has 1."""
_LAG_COUNT = 4096  # the length of the interpolated cross-correlation
_MIN_EFFECTIVE_BIN_COUNT = 8  # a segment with fewer frequency bins has an ambiguous cross-correlation
_MIN_TOTAL_WEIGHT = 20.0  # the random onsets of stationary noise barely rise, so their weights sum to less
_RANSAC_TRIAL_COUNT = 200
_REWEIGHTING_COUNT = 5
_SECTOR_DEG = 10
# A body between the microphones makes the delays depart from a plane wave's by up to this fraction of their amplitude.
_RELATIVE_TOLERANCE = 0.25
_MIN_TOLERANCE_S = 20e-6
_MIN_RESIDUAL_S = 2e-6  # the quantization error of a lag
_FOURIER_ORDER = 3


@dataclass(frozen=True)
class SegmentDelays:
    """The delays of the segments that have a directional sound."""

    segments: Array
    """`(segments,)` ascending indices; segment i starts at i × `SEGMENT_S`."""
    times_s: Array
    """`(segments,)` weighted mean times of the onsets."""
    advances_s: Array
    """`(segments, microphones)` times by which the sound arrives earlier than at the mean microphone."""
    coherences: Array
    """`(segments, microphones)` peaks of each microphone's normalized cross-correlation with its best partner."""


def estimate_delays(onsets: WeightedOnsets) -> SegmentDelays:
    """Return the delays in each segment of `onsets`, from the weighted GCC-PHAT of all pairs of microphones."""
    microphone_count, bin_count = onsets.vectors.shape[1], len(onsets.frequencies)
    first, second = np.triu_indices(microphone_count, 1)
    bin_width_hz = onsets.frequencies[1] - onsets.frequencies[0]
    first_bin = round(onsets.frequencies[0] / bin_width_hz)
    lags_s = np.fft.fftfreq(_LAG_COUNT, bin_width_hz)
    segments, starts = np.unique((onsets.times_s // SEGMENT_S).astype(int), return_index=True)
    rows = []
    for segment, indices in zip(segments, np.split(np.arange(len(onsets.bins)), starts)[1:], strict=True):
        weights, bins = onsets.weights[indices], onsets.bins[indices]
        effective_bin_count = weights.sum() ** 2 / np.square(np.bincount(bins, weights)).sum()
        if weights.sum() < _MIN_TOTAL_WEIGHT or effective_bin_count < _MIN_EFFECTIVE_BIN_COUNT:
            continue
        phasors = np.exp(1j * np.angle(onsets.vectors[indices]))
        cross_spectra = np.zeros((first_bin + bin_count, len(first)), np.complex64)
        np.add.at(cross_spectra, first_bin + bins, weights[:, None] * phasors[:, first] * phasors[:, second].conj())
        correlations = np.fft.irfft(cross_spectra.T, _LAG_COUNT) * (_LAG_COUNT / 2 / weights.sum())
        peaks, differences_s = np.zeros((2, microphone_count, microphone_count))
        peaks[first, second] = correlations.max(axis=1)
        differences_s[first, second] = -lags_s[correlations.argmax(axis=1)]
        coherences = (peaks + peaks.T).max(axis=1)
        if np.median(coherences) >= MIN_COHERENCE:
            time_s = np.average(onsets.times_s[indices], weights=weights)
            rows.append((segment, time_s, _solve_advances(differences_s - differences_s.T), coherences))
    if not rows:
        return SegmentDelays(np.zeros(0, int), np.zeros(0), *np.zeros((2, 0, microphone_count)))
    return SegmentDelays(*map(np.array, zip(*rows, strict=True)))


def _solve_advances(differences_s: Array) -> Array:
    """Return the zero-mean advances for the antisymmetric `(microphones, microphones)` `differences_s`.

    The median over the reference microphones rejects the pairs whose highest peak is a reflection's.
    """
    reference_offsets_s = np.median(differences_s - differences_s.mean(axis=1, keepdims=True), axis=0)
    advances_s = np.median(differences_s - reference_offsets_s, axis=1)
    return advances_s - advances_s.mean()


@dataclass(frozen=True)
class DelayModel:
    """A plane wave's advances at a rigid array: cos(azimuth) × x + sin(azimuth) × y + a constant."""

    coefficients_s: Array
    """`(3, microphones)`: x and y divided by the speed of sound, and the constant."""

    @property
    def amplitude_s(self) -> float:
        """The RMS distance of the microphones from their centroid, divided by the speed of sound."""
        return float(np.sqrt(np.square(self.coefficients_s[:2]).sum(axis=0).mean()))

    @property
    def tolerance_s(self) -> float:
        """The largest RMS residual of an inlier."""
        return max(_RELATIVE_TOLERANCE * self.amplitude_s, _MIN_TOLERANCE_S)

    def compute_residuals(self, azimuths_deg: Array, advances_s: Array) -> Array:
        """Return the RMS errors in seconds of `advances_s` (..., microphones) at `azimuths_deg` (...)."""
        return np.sqrt(np.square(advances_s - _make_regressors(azimuths_deg) @ self.coefficients_s).mean(axis=-1))


def fit_delay_model(azimuths_deg: Array, advances_s: Array, seed: int = 0) -> DelayModel:
    """Return the model of most segments, by RANSAC on triples and then iteratively reweighted least squares.

    Args:
        azimuths_deg: `(segments,)` azimuths of the speaker in the robot's frame.
        advances_s: `(segments, microphones)` measured advances.
        seed: The seed of the random triples.
    """
    regressors = _make_regressors(azimuths_deg)
    # Each sector gets the same total weight, so that a long standstill does not outvote the rotation.
    _, sectors, counts = np.unique(azimuths_deg // _SECTOR_DEG, return_inverse=True, return_counts=True)
    weights = 1 / counts[sectors]
    triples = np.random.default_rng(seed).choice(len(weights), (_RANSAC_TRIAL_COUNT, 3), p=weights / weights.sum())
    candidates = [DelayModel(solution) for solution in np.linalg.pinv(regressors[triples]) @ advances_s[triples]]
    spread_s = np.median(np.sqrt(np.square(advances_s - np.median(advances_s, axis=0)).mean(axis=1)))
    limit_s = max(_RELATIVE_TOLERANCE * spread_s, _MIN_TOLERANCE_S)
    model = min(
        candidates, key=lambda model: weights @ np.minimum(model.compute_residuals(azimuths_deg, advances_s), limit_s)
    )
    for _ in range(_REWEIGHTING_COUNT):
        residuals = model.compute_residuals(azimuths_deg, advances_s) / model.tolerance_s
        scales = (np.sqrt(weights) * (1 - (residuals / 2) ** 2).clip(0))[:, None]  # Tukey's biweight
        model = DelayModel(np.linalg.lstsq(scales * regressors, scales * advances_s, rcond=None)[0])
    return model


def compute_fourier_misfit(
    azimuths_deg: Array, advances_s: Array, max_residual_s: float, order: int = _FOURIER_ORDER
) -> float:
    """Return the mean residual, in seconds, of a robust fit of a short Fourier series in the azimuth.

    Unlike `DelayModel`, the series follows the delays around a body, so its residual reveals small odometry errors.

    Args:
        azimuths_deg: `(segments,)` azimuths of the speaker in the robot's frame.
        advances_s: `(segments, microphones)` measured advances.
        max_residual_s: The limit of a segment's RMS residual.
        order: The highest harmonic of the series.
    """
    regressors = _make_regressors(azimuths_deg, order)
    scales = np.ones((len(regressors), 1))
    for _ in range(_REWEIGHTING_COUNT):  # least absolute deviations
        coefficients_s = np.linalg.lstsq(scales * regressors, scales * advances_s, rcond=None)[0]
        residuals_s = np.sqrt(np.square(advances_s - regressors @ coefficients_s).mean(axis=1))
        scales = np.maximum(residuals_s, _MIN_RESIDUAL_S)[:, None] ** -0.5
    return float(residuals_s.clip(_MIN_RESIDUAL_S, max_residual_s).mean())


def _make_regressors(azimuths_deg: Array, order: int = 1) -> Array:
    """Return the cosines and the sines of 1 to `order` times `azimuths_deg`, and ones, on a new last axis."""
    phases = np.radians(azimuths_deg)[..., None] * np.arange(1, order + 1)
    return np.concatenate([np.cos(phases), np.sin(phases), np.ones_like(phases[..., :1])], axis=-1)
