"""Single-channel online WPE with a diagonal Kalman filter, for the output of a beamformer.

In each frequency bin, the late reverberation is predicted from delayed frames and subtracted (Braun and Habets, 2016).
The lags are two hops apart, so their frames are nearly uncorrelated and a diagonal error covariance suffices. A frame
then costs O(taps) for each bin, and adds no latency.
"""

from __future__ import annotations

import numpy as np

from bnp_audition.dsp.jit import kernel
from bnp_audition.utils.array_types import Array

# In frames that overlap by 75 %. A shorter first lag would predict the speech itself.
_LAGS = np.arange(3, 24, 2)
_FIRST_TAP_VARIANCE = 1e-2  # the prior variance of the first coefficient
_LOG_VARIANCE_DECAY_PER_LAG = 0.12  # the prior variance decays as reverberation does
_VARIANCE_RECOVERY = np.float32(1e-3)  # the process noise, as a fraction of the prior variance in each frame
_RESIDUAL_POWER_FACTOR = np.float32(2.0)  # successive frames are correlated, so each counts as half an observation
_POWER_FLOOR = np.float32(0.01)  # of the observation noise, relative to the bin's mean power
_POWER_SMOOTHING = np.float32(0.005)  # the weight of each frame in that mean


class KalmanWpe:
    """Dereverberates the STFT frames of one signal with `bin_count` frequency bins, causally."""

    def __init__(self, bin_count: int) -> None:
        log_decay = _LOG_VARIANCE_DECAY_PER_LAG * (_LAGS - _LAGS[0])
        self._prior_variances = (_FIRST_TAP_VARIANCE * np.exp(-log_decay)).astype(np.float32)
        self._variances = np.repeat(self._prior_variances[:, None], bin_count, axis=1)
        self._coefficients = np.zeros((len(_LAGS), 2, bin_count), np.float32)
        self._mean_powers = np.zeros(bin_count, np.float32)
        self._history = np.zeros((_LAGS[-1] + 1, 2, bin_count), np.float32)
        self._frame_count = 0

    def clear_history(self) -> None:
        """Discard the past frames after a gap in the signal. The prediction filter is retained."""
        self._history[:] = 0

    def filter_frames(self, frames: Array) -> None:
        """Dereverberate the next complex `frames` (frames, bins) in place."""
        _filter_frames(
            frames,
            self._frame_count,
            _LAGS,
            self._prior_variances,
            self._history,
            self._coefficients,
            self._variances,
            self._mean_powers,
        )
        self._frame_count += len(frames)


@kernel
def _filter_frames(
    frames: Array,
    first_frame: int,
    lags: Array,
    prior_variances: Array,
    history: Array,
    coefficients: Array,
    variances: Array,
    mean_powers: Array,
) -> None:
    """Run the Kalman filter over `frames`, whose first has the index `first_frame`, and update the state in place.

    `history` (ring length, 2, bins) and `coefficients` (taps, 2, bins) are split-complex; `variances` is (taps, bins).
    """
    frame_count, bin_count = frames.shape
    real, imag = np.empty(bin_count, np.float32), np.empty(bin_count, np.float32)
    precisions, steps = np.empty(bin_count, np.float32), np.empty(bin_count, np.float32)
    for t in range(frame_count):
        current = history[(first_frame + t) % len(history)]
        for f in range(bin_count):
            current[0, f] = real[f] = frames[t, f].real
            current[1, f] = imag[f] = frames[t, f].imag
        innovation_variances = np.zeros(bin_count, np.float32)
        for tap in range(len(lags)):  # each loop writes one array, so that it vectorizes
            past, coefficient = history[(first_frame + t - lags[tap]) % len(history)], coefficients[tap]
            for f in range(bin_count):
                real[f] -= coefficient[0, f] * past[0, f] - coefficient[1, f] * past[1, f]
            for f in range(bin_count):
                imag[f] -= coefficient[0, f] * past[1, f] + coefficient[1, f] * past[0, f]
            for f in range(bin_count):
                innovation_variances[f] += variances[tap, f] * (past[0, f] * past[0, f] + past[1, f] * past[1, f])
        for f in range(bin_count):
            frames[t, f] = complex(real[f], imag[f])
        for f in range(bin_count):
            power = real[f] * real[f] + imag[f] * imag[f]
            mean_powers[f] += _POWER_SMOOTHING * (power - mean_powers[f])
            noise_variance = _RESIDUAL_POWER_FACTOR * power + _POWER_FLOOR * mean_powers[f] + np.float32(1e-25)
            precisions[f] = np.float32(1) / (innovation_variances[f] + noise_variance)
        for tap in range(len(lags)):
            past, coefficient = history[(first_frame + t - lags[tap]) % len(history)], coefficients[tap]
            prior_variance = prior_variances[tap]
            coefficient_real, coefficient_imag = coefficient[0], coefficient[1]
            for f in range(bin_count):
                steps[f] = variances[tap, f] * precisions[f]
            for f in range(bin_count):
                coefficient_real[f] += steps[f] * (past[0, f] * real[f] + past[1, f] * imag[f])
            for f in range(bin_count):
                coefficient_imag[f] += steps[f] * (past[0, f] * imag[f] - past[1, f] * real[f])
            for f in range(bin_count):
                past_power = past[0, f] * past[0, f] + past[1, f] * past[1, f]
                posterior = variances[tap, f] * (np.float32(1) - steps[f] * past_power)
                variances[tap, f] = posterior + _VARIANCE_RECOVERY * (prior_variance - posterior)
