"""Peak picking in a stereo spatial spectrum, and statistical tests of the detected peaks."""

from __future__ import annotations

import numpy as np
import scipy

from bnp_audition.localization.peak_picking import find_peaks, interpolate_peak_offset
from bnp_audition.localization.stereo.common import compute_quantile
from bnp_audition.localization.stereo.geometry import (
    SINE_GRID,
    SINE_STEP,
    StereoPair,
    compute_phase_differences,
    convert_sine_to_deg,
)
from bnp_audition.utils.array_types import Array, Spectra

_MAX_CANDIDATE_PEAKS = 32  # only this many of the highest peaks are considered
_MIN_SEPARATION_DEG = 7.0  # a peak closer than this to a more prominent one is suppressed

# The test for anechoic input. A spectrum's concentration is the fraction of its sum that lies at its peaks.
_PEAK_HALF_WIDTH = 0.03  # in units of sin θ
_ANECHOIC_CONCENTRATION = 0.5  # above this, the input is anechoic
_REVERBERANT_CONCENTRATION = 0.2  # up to this, it is not; between the two, the phase residuals decide
_NOISE_POWER_PERCENTILE = 15
_TESTED_BINS_PER_FRAME = 5  # the average number of bins tested, most precise first
_MAX_NORMALIZED_RESIDUAL = 2.2  # median phase residual, in standard deviations of the phase noise

# The significance test.
_COHERENCE_LOADING = 0.005  # diagonal loading of the diffuse coherence matrix
_MIN_POWER_OVER_MEDIAN = 2.5  # a bin is tested if its whitened power is this many times the median at its frequency
_MAX_RESIDUAL_FRACTION = 0.1  # of a matching bin's power; it is also the probability that a noise bin matches
_NOISE_MATCH_MARGIN = 1.5  # factor on the number of matches expected from noise
_SIGNIFICANCE_STD_COUNT = 4.0  # standard deviations by which the number of matches must exceed that


def compute_prominences(spectrum: Array, peak_indices: Array) -> Array:
    """Return the topographic prominence of each peak: its height above the highest saddle to a higher peak.

    `spectrum` is nonnegative and has shape (directions,). `peak_indices`, from `find_peaks`, has shape (peaks,), as
    does the result. The spectrum is taken to be zero beyond both ends, so a peak at an end has a prominence, and the
    highest peak's prominence is its height. Of two equal values, the one with the lower index counts as higher.
    """
    # SciPy gives the full prominence to both of two equal peaks, and warns at a plateau on a slope. Ranks have no ties.
    ranks = np.empty(len(spectrum))
    ranks[np.argsort(-spectrum, kind="stable")] = np.arange(len(spectrum), 0, -1)
    _, left_bases, right_bases = scipy.signal.peak_prominences(np.pad(ranks, 1), peak_indices + 1)
    padded = np.pad(spectrum, 1)
    return spectrum[peak_indices] - np.maximum(padded[left_bases], padded[right_bases])


def find_stereo_peaks(
    spectrum: Array, min_prominence: float, source_count: int | None = None
) -> list[tuple[float, float]]:
    """Detect sources by the prominence of their peaks, so that a shoulder of a higher peak is not a source.

    Args:
        spectrum: A nonnegative spatial spectrum on `SINE_GRID`.
        min_prominence: The prominence that a peak must exceed, as a fraction of the spectrum's maximum.
        source_count: If given, at most this many peaks are returned, and `min_prominence` is ignored.

    Returns:
        The sin θ and the relative prominence of each source, most prominent first.
    """
    if not spectrum.max() > 0:
        return []
    peak_indices = find_peaks(spectrum, circular=False)[:_MAX_CANDIDATE_PEAKS]
    prominences = compute_prominences(spectrum, peak_indices) / spectrum.max()
    threshold = 0 if source_count else min_prominence
    peaks: list[tuple[float, float]] = []
    angles_deg: list[float] = []
    for candidate in np.argsort(-prominences, kind="stable"):
        if prominences[candidate] <= threshold:
            break
        index = int(peak_indices[candidate])
        sine = float(SINE_GRID[index]) + SINE_STEP * interpolate_peak_offset(spectrum, index, circular=False)
        angle_deg = float(convert_sine_to_deg(sine))
        if all(abs(angle_deg - other_deg) >= _MIN_SEPARATION_DEG for other_deg in angles_deg):
            peaks.append((sine, float(prominences[candidate])))
            angles_deg.append(angle_deg)
    return peaks[:source_count]


def is_anechoic(spectra: Spectra, pair: StereoPair, spatial_spectrum: Array, sines: list[float]) -> bool:
    """Test whether noise alone explains the spread of the time-frequency bins around the sources' directions.

    Args:
        spectra: The STFT, of shape (frames, bins, 2).
        pair: The microphone pair.
        spatial_spectrum: The spatial spectrum of `spectra` on `SINE_GRID`.
        sines: The sin θ of each source; at least one.

    Returns:
        False if the spread is larger, as it is with reverberation or motion.
    """
    is_near_peak = (abs(SINE_GRID[:, None] - sines) < _PEAK_HALF_WIDTH).any(axis=1)
    concentration = spatial_spectrum[is_near_peak].sum() / spatial_spectrum.sum()
    if concentration > _ANECHOIC_CONCENTRATION:
        return True
    return bool(
        concentration > _REVERBERANT_CONCENTRATION
        and _compute_median_normalized_residual(spectra, pair, sines) < _MAX_NORMALIZED_RESIDUAL
    )


def _compute_median_normalized_residual(spectra: Spectra, pair: StereoPair, sines: list[float]) -> float:
    """Return the median phase residual to the nearest source, in standard deviations of the phase noise."""
    band_spectra = spectra[:, pair.unaliased_band]
    slopes = pair.phase_slopes[pair.unaliased_band]
    power = np.square(abs(band_spectra), dtype=float).sum(axis=2) + 1e-60
    noise_power = np.percentile(power, _NOISE_POWER_PERCENTILE, axis=0) * (1 - np.sinc(slopes / np.pi) / 2)
    phase_std = np.sqrt(noise_power / power)
    most_precise = np.argsort(phase_std / slopes, axis=None)[: _TESTED_BINS_PER_FRAME * len(spectra)]
    frames, bins = np.unravel_index(most_precise, power.shape)
    phase_errors = compute_phase_differences(band_spectra[frames, bins]) - np.outer(sines, slopes[bins])
    residuals = abs(np.angle(np.exp(1j * phase_errors))).min(axis=0)
    return float(np.median(residuals / phase_std[frames, bins]))


def check_peak_significance(spectra: Spectra, pair: StereoPair, sines: list[float]) -> list[bool]:
    """Test whether more high-power time-frequency bins match each direction than noise would explain.

    The spatial spectrum of noise has peaks too. A bin must match both with and without whitening by the diffuse
    field, so that no mixture of diffuse and uncorrelated noise favors a direction.

    Args:
        spectra: The STFT, of shape (frames, bins, 2).
        pair: The microphone pair.
        sines: The sin θ of each peak.

    Returns:
        For each peak, whether it is significant.
    """
    band_spectra = spectra[:, pair.full_band]
    slopes = pair.phase_slopes[pair.full_band]
    diffuse_coherence = (np.sinc(slopes / np.pi) / (1 + _COHERENCE_LOADING)).astype(np.float32)
    power = np.square(abs(band_spectra)).sum(axis=2)
    cross_spectra = band_spectra[..., 0] * band_spectra[..., 1].conj()
    whitened_power = power - 2 * diffuse_coherence * cross_spectra.real

    frames, bins = np.nonzero(whitened_power > _MIN_POWER_OVER_MEDIAN * compute_quantile(whitened_power, 0.5))
    power = power[frames, bins]
    cross_spectra = cross_spectra[frames, bins]
    whitened_power = whitened_power[frames, bins]
    diffuse_coherence = diffuse_coherence[bins]
    noise_match_count = _MAX_RESIDUAL_FRACTION * len(bins)
    threshold = _NOISE_MATCH_MARGIN * noise_match_count + _SIGNIFICANCE_STD_COUNT * np.sqrt(2 * noise_match_count + 1)

    is_significant = []
    for sine in sines:
        phasors = np.exp(1j * slopes * sine).astype(np.complex64)[bins]
        # The output power of a null steered at this direction: twice the power that the direction leaves unexplained.
        null_power = power - 2 * (cross_spectra * phasors.conj()).real
        whitened_limit = _MAX_RESIDUAL_FRACTION * whitened_power * 2 * (1 - diffuse_coherence * phasors.real)
        matches_whitened = null_power * (1 - diffuse_coherence**2) < whitened_limit
        matches_unwhitened = null_power < 2 * _MAX_RESIDUAL_FRACTION * power
        is_significant.append(bool(np.count_nonzero(matches_whitened & matches_unwhitened) > threshold))
    return is_significant
