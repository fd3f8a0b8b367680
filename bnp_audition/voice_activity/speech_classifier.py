"""Speech/non-speech classification of tracked sources, by logistic regression on three spectral features.

Each feature compares a track's power spectrum with the one `LAG_UPDATE_COUNT` updates earlier, and is averaged over the
last seconds:

- The energy change is large for speech, whose level is modulated by its syllables.
- The tilt change is large for speech, which alternates between vowels and fricatives.
- The harmonic correlation is large for music, which sustains its pitch, and small for speech, which does not.

Stationary broadband noise has neither an energy change nor a tilt change. The power of narrowband noise does fluctuate,
because it has few degrees of freedom, so both changes are discounted if the track's bandwidth is below any voice's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.dsp.records import RecordArray, make_records
from bnp_audition.utils.array_types import Array

LAG_UPDATE_COUNT = 4
"""The number of updates between the two spectra that are compared."""
_HISTORY_LENGTH = LAG_UPDATE_COUNT + 1
_TIME_CONSTANT_S = 3.0  # of the feature averages
_MAX_SILENT_S = 0.25  # a longer pause does not update the features
_LOW_BAND_BIN_COUNT = 28  # vowels, up to 1 kHz
_HARMONIC_BAND_BIN_COUNT = 90  # up to 3 kHz
_NEIGHBOR_DISTANCE = 2  # bins between a spectral peak and the neighbors that it is compared with
_PEAKINESS_OFFSET = 0.45  # centers the peakiness before it is correlated
_MAX_LOG_CHANGE = 4.0  # clips the energy change and the tilt change
_MIN_TOTAL_WEIGHT = 0.4  # shrinks the log odds toward zero while the averages hold less weight than this
_MIN_SPEECH_BIN_COUNT = 8  # about the smallest equivalent bandwidth of a voice's long-term spectrum (250 Hz)

# The coefficients of the logistic regression. docs/methods.md describes the training data.
_ENERGY_CHANGE_COEFFICIENT = 4.24
_TILT_CHANGE_COEFFICIENT = 1.79
_HARMONIC_CORRELATION_COEFFICIENT = -7.59
_INTERCEPT = -5.42


@dataclass
class TrackActivity:
    """A record that identifies one track at one update, and gives its activity."""

    slot: int
    """The index of the track's storage. It is constant while the track exists."""
    serial_number: int
    """Positive. A new number in the same slot is a new track."""
    silent_s: float
    """The time since the source was last detected."""
    active_s: float
    """The total time for which the track has been active."""


@dataclass
class _FeatureAverages:
    """A record of one track's moving averages. They start at zero, so their weights sum to `total_weight`."""

    serial_number: int
    spectrum_count: int
    energy_change: float
    tilt_change: float
    harmonic_correlation: float
    total_weight: float
    change_scale: float
    """The factor of `energy_change` and `tilt_change`. It is below 1 if the track's bandwidth is below a voice's."""


class SpeechClassifier:
    """A stage that estimates the speech probability of each track from its power spectra.

    Args:
        slot_count: The maximum number of simultaneous tracks.
        bin_count: The length of a power spectrum. Its bins are expected to start at 150 Hz and to be 31.25 Hz apart.
        update_interval_s: The time between successive spectra of a track.
    """

    def __init__(self, slot_count: int, bin_count: int, update_interval_s: float) -> None:
        self._update_interval_s = update_interval_s
        self._averages = make_records(_FeatureAverages, slot_count)
        self._history = np.zeros((slot_count, _HISTORY_LENGTH, bin_count), np.float32)
        self._mean_spectra = np.zeros((slot_count, bin_count), np.float32)

    def process(self, activities: RecordArray[TrackActivity], power_spectra: Array) -> Array:
        """Return the `(rows,)` speech probabilities after each row. A track starts at a probability of 0.5.

        `activities` and the `(rows, bins)` float32 `power_spectra` have one row for each existing track at each
        update, in the order of time. The spectrum of an inactive track is zero.
        """
        return _classify_spectra(
            activities, power_spectra, self._averages, self._history, self._mean_spectra, self._update_interval_s
        )

    def flush(self) -> Array:
        """Return no probabilities, because the classifier holds no rows back."""
        return np.zeros(0)


@kernel
def _classify_spectra(
    activities: RecordArray[TrackActivity],
    power_spectra: Array,
    slot_averages: RecordArray[_FeatureAverages],
    history: Array,
    mean_spectra: Array,
    update_interval_s: float,
) -> Array:
    """Return the speech probability for each row, and update `slot_averages`, `history` and `mean_spectra`."""
    probabilities = np.empty(len(activities))
    for row in range(len(activities)):
        activity = activities[row]
        averages = slot_averages[activity.slot]
        if averages.serial_number != activity.serial_number:
            averages.serial_number = activity.serial_number
            averages.energy_change = averages.tilt_change = averages.harmonic_correlation = averages.total_weight = 0
            history[activity.slot] = 0
            mean_spectra[activity.slot] = 0
        spectrum = history[activity.slot, averages.spectrum_count % _HISTORY_LENGTH]
        for f in range(len(spectrum)):
            spectrum[f] = power_spectra[row, f]
        averages.spectrum_count += 1
        if activity.silent_s <= _MAX_SILENT_S and activity.active_s >= _HISTORY_LENGTH * update_interval_s:
            lagged_spectrum = history[activity.slot, averages.spectrum_count % _HISTORY_LENGTH]
            weight = update_interval_s / _TIME_CONSTANT_S
            _update_averages(averages, mean_spectra[activity.slot], spectrum, lagged_spectrum, weight)
        probabilities[row] = _compute_speech_probability(averages)
    return probabilities


@helper
def _update_averages(
    averages: _FeatureAverages, mean_spectrum: Array, spectrum: Array, lagged_spectrum: Array, weight: float
) -> None:
    """Update `averages` and the normalized `mean_spectrum` with `weight`, unless a spectrum has an empty band."""
    low_power, high_power = _compute_band_powers(spectrum)
    lagged_low_power, lagged_high_power = _compute_band_powers(lagged_spectrum)
    if low_power * high_power * lagged_low_power * lagged_high_power == 0:
        return
    energy_change = abs(math.log((low_power + high_power) / (lagged_low_power + lagged_high_power)))
    tilt_change = abs(math.log(low_power / lagged_low_power * lagged_high_power / high_power))
    correlation = _compute_harmonic_correlation(spectrum, lagged_spectrum, low_power * lagged_low_power)
    averages.energy_change += weight * (min(energy_change, _MAX_LOG_CHANGE) - averages.energy_change)
    averages.tilt_change += weight * (min(tilt_change, _MAX_LOG_CHANGE) - averages.tilt_change)
    averages.harmonic_correlation += weight * (correlation - averages.harmonic_correlation)
    averages.total_weight += weight * (1 - averages.total_weight)
    sum_of_squares = 0.0
    for f in range(len(spectrum)):
        shape = (
            spectrum[f] / (low_power + high_power) + lagged_spectrum[f] / (lagged_low_power + lagged_high_power)
        ) / 2
        mean_spectrum[f] += weight * (shape - mean_spectrum[f])
        sum_of_squares += mean_spectrum[f] * mean_spectrum[f]
    equivalent_bin_count = averages.total_weight**2 / sum_of_squares
    averages.change_scale = min(equivalent_bin_count / _MIN_SPEECH_BIN_COUNT, 1.0)


@helper
def _compute_band_powers(spectrum: Array) -> tuple[float, float]:
    """Return the power of `spectrum` in the low band and above it."""
    low_power = high_power = 0.0
    for f in range(len(spectrum)):
        low_power += spectrum[f] if f < _LOW_BAND_BIN_COUNT else 0.0
        high_power += 0.0 if f < _LOW_BAND_BIN_COUNT else spectrum[f]
    return low_power, high_power


@helper
def _compute_harmonic_correlation(spectrum: Array, lagged_spectrum: Array, reference_product: float) -> float:
    """Return the correlation of the two spectra's peakiness, weighted by their power over `reference_product`."""
    covariance = variance = lagged_variance = 0.0
    for f in range(_NEIGHBOR_DISTANCE, min(_HARMONIC_BAND_BIN_COUNT, len(spectrum) - _NEIGHBOR_DISTANCE)):
        below, above = f - _NEIGHBOR_DISTANCE, f + _NEIGHBOR_DISTANCE
        peakiness = _compute_peakiness(spectrum[below], spectrum[f], spectrum[above])
        lagged_peakiness = _compute_peakiness(lagged_spectrum[below], lagged_spectrum[f], lagged_spectrum[above])
        weight = math.sqrt(math.sqrt(np.float64(spectrum[f]) * lagged_spectrum[f] / reference_product))
        covariance += weight * peakiness * lagged_peakiness
        variance += weight * peakiness * peakiness
        lagged_variance += weight * lagged_peakiness * lagged_peakiness
    return covariance / math.sqrt(variance * lagged_variance + 1e-9)


@helper
def _compute_peakiness(power_below: float, power: float, power_above: float) -> float:
    """Return a bounded measure of how far a bin's `power` exceeds the mean of its two neighbors."""
    return power / (power + (power_below + power_above) / 2 + 1e-60) - _PEAKINESS_OFFSET


@helper
def _compute_speech_probability(averages: _FeatureAverages) -> float:
    log_odds = (
        _ENERGY_CHANGE_COEFFICIENT * averages.change_scale * averages.energy_change
        + _TILT_CHANGE_COEFFICIENT * averages.change_scale * averages.tilt_change
        + _HARMONIC_CORRELATION_COEFFICIENT * averages.harmonic_correlation
        + _INTERCEPT * averages.total_weight
    )
    return 1 / (1 + math.exp(-log_odds / max(averages.total_weight, _MIN_TOTAL_WEIGHT)))
