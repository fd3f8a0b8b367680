"""Online weighted prediction error (WPE) dereverberation (Nakatani et al. 2010; Yoshioka and Nakatani 2012).

Each frame is filtered immediately, with coefficients that were estimated from earlier frames, so the output is causal.
The coefficients are refitted periodically from exponentially weighted correlations, and a Wiener-like postfilter
attenuates the remaining reverberation. Unlike in offline WPE, the order is fixed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.dereverberation.autoregression import compute_correlations, fit_fixed_order, stack_lags
from bnp_audition.dereverberation.wpe import (
    compute_frame_weights,
    compute_lag_precisions,
    compute_power,
    limit_frame_power,
    make_wpe_framing,
)
from bnp_audition.dsp.stft import SpectralFilter
from bnp_audition.settings import Settings, define_setting
from bnp_audition.utils.array_types import Array, Spectra

# Longer than offline: with little data, lagged frames that overlap the current one would predict the speech itself.
_PREDICTION_DELAY_FRAMES = 4
_MAX_FREQUENCY_HZ = 7000.0  # higher frequency bins are not dereverberated
# The default order, in frames, is the tap count divided by the channel count, within these limits.
_DEFAULT_TAP_COUNT = 64
_MIN_DEFAULT_ORDER = 4
_MAX_DEFAULT_ORDER = 24

_BIN_GROUP_COUNT = 8  # interleaved groups of frequency bins are updated round-robin, which spreads the CPU load
# The interval between two updates of one frequency bin is short at the start, while there is little data.
_MIN_UPDATE_INTERVAL_FRAMES = 32
_MAX_UPDATE_INTERVAL_FRAMES = 128
# Weights of the coefficient prior's two terms, in equivalent frames of data.
_COVARIANCE_PRIOR_WEIGHT = 25.0
_IDENTITY_PRIOR_WEIGHT = 0.03
_POWER_FLOOR_FACTOR = 5.0  # power floor of the frame weights, relative to that of offline WPE

# The postfilter takes the remaining reverberation to be a multiple of the predicted reverberation's power. That ratio
# starts at the sum of these two values and falls to the first as the filter converges.
_CONVERGED_REVERBERATION_RATIO = 0.1
_INITIAL_EXCESS_REVERBERATION_RATIO = 4.0
_CONVERGENCE_FRAMES = 250.0  # effective frame count at which the excess has fallen to a quarter
_MIN_POSTFILTER_GAIN = 0.2


@dataclass(frozen=True)
class OnlineWpeSettings(Settings):
    """Settings of online WPE."""

    memory_s: float = define_setting(
        6.0, "Time constant of the correlation estimates, in seconds; use a shorter one for moving sources.", 0.5, 600.0
    )
    order: int = define_setting(0, "Prediction order, in frames of 8 ms; 0 selects it from the channel count.", 0, 64)


class OnlineWpe(SpectralFilter):
    """A causal stage that dereverberates `(samples, channels)` audio and preserves the inter-channel phases.

    Its latency is at most one STFT frame, 32 ms.

    Args:
        sample_rate: Sample rate in Hz.
        channel_count: Number of channels.
        settings: Time constant and prediction order.
    """

    def __init__(
        self, sample_rate: int, channel_count: int, *, settings: OnlineWpeSettings = OnlineWpeSettings()
    ) -> None:
        framing, _ = make_wpe_framing(sample_rate)
        super().__init__(framing, channel_count)
        self._settings = settings
        default_order = min(max(_DEFAULT_TAP_COUNT // channel_count, _MIN_DEFAULT_ORDER), _MAX_DEFAULT_ORDER)
        self._order = settings.order or default_order
        self._context_frame_count = self._order + _PREDICTION_DELAY_FRAMES
        self._bin_count = bin_count = framing.get_band(0, _MAX_FREQUENCY_HZ).stop

        # The ring buffers store each frame twice, so that every range of recent frames is one contiguous slice.
        self._ring_length = (
            _MAX_UPDATE_INTERVAL_FRAMES + self._context_frame_count + _MAX_UPDATE_INTERVAL_FRAMES // _BIN_GROUP_COUNT
        )
        self._input_ring = np.zeros((bin_count, 2 * self._ring_length, channel_count), np.complex64)
        self._residual_power_ring = np.zeros((bin_count, 2 * self._ring_length), np.float32)

        tap_count = self._order * channel_count
        matrix_size = tap_count + channel_count
        self._coefficients = np.zeros((bin_count, tap_count, channel_count), np.complex64)
        # Each matrix is column-major, as BLAS returns it.
        self._correlations = np.zeros((bin_count, matrix_size, matrix_size), np.complex64).transpose(0, 2, 1)
        self._effective_frame_counts = np.zeros((bin_count, 1), np.float32)  # active frames, after forgetting

        self._frame_count = 0
        self._last_update_frames = np.zeros(_BIN_GROUP_COUNT, int)
        self._next_update_frame = _MIN_UPDATE_INTERVAL_FRAMES // _BIN_GROUP_COUNT
        self._next_group = 0

    def update_settings(self, settings: OnlineWpeSettings) -> None:
        """Apply `settings.memory_s` from the next coefficient update on.

        `settings.order` is ignored, because the order is fixed at construction; create a new stage to change it.
        """
        self._settings = settings

    def filter_spectra(self, spectra: Spectra, last: bool) -> Spectra:
        """Return the dereverberated `(frames, bins, channels)` spectra. No frame is held back, so `last` is unused."""
        output = np.array(spectra, order="C")
        start = 0
        while start < len(spectra):
            end = min(start + self._next_update_frame - self._frame_count, len(spectra))
            observed = spectra[start:end, : self._bin_count].transpose(1, 0, 2)
            output[start:end, : self._bin_count] = self._dereverberate_frames(observed).transpose(1, 0, 2)
            if self._frame_count == self._next_update_frame:
                self._update_coefficients(self._next_group)
                self._schedule_next_update()
            start = end
        return limit_frame_power(output, spectra)

    def _schedule_next_update(self) -> None:
        interval = min(max(self._frame_count // 3, _MIN_UPDATE_INTERVAL_FRAMES), _MAX_UPDATE_INTERVAL_FRAMES)
        self._next_update_frame += interval // _BIN_GROUP_COUNT
        self._next_group = (self._next_group + 1) % _BIN_GROUP_COUNT

    def _write_ring(self, ring: Array, frames: Array) -> None:
        """Store `(bins, frames, ...)` values, of which the first has the frame index `self._frame_count`."""
        indices = (self._frame_count + np.arange(frames.shape[1])) % self._ring_length
        ring[:, indices] = frames
        ring[:, indices + self._ring_length] = frames

    def _read_ring(self, ring: Array, end_frame: int, frame_count: int) -> Array:
        """Return a view of the `frame_count` frames before the frame index `end_frame`."""
        end = end_frame % self._ring_length + self._ring_length
        return ring[:, end - frame_count : end]

    def _dereverberate_frames(self, observed: Array) -> Array:
        """Store the next `(bins, frames, channels)` input, and return it after prediction and postfiltering."""
        count = observed.shape[1]
        self._write_ring(self._input_ring, observed)
        recent = self._read_ring(self._input_ring, self._frame_count + count, count + self._context_frame_count)
        lagged = stack_lags(recent, self._order, _PREDICTION_DELAY_FRAMES)[:, -count:]
        reverberation = np.ascontiguousarray(lagged) @ self._coefficients
        residual = np.ascontiguousarray(observed) - reverberation
        residual_power = compute_power(residual)
        self._write_ring(self._residual_power_ring, residual_power)
        self._frame_count += count

        convergence = (1 + self._effective_frame_counts / _CONVERGENCE_FRAMES) ** 2
        reverberation_ratio = _CONVERGED_REVERBERATION_RATIO + _INITIAL_EXCESS_REVERBERATION_RATIO / convergence
        gains = residual_power / (residual_power + reverberation_ratio * compute_power(reverberation) + 1e-30)
        residual *= np.maximum(gains, _MIN_POSTFILTER_GAIN)[..., None]
        return residual

    def _update_coefficients(self, group: int) -> None:
        """Add the frames since the last update of this group of frequency bins to its correlations, and refit."""
        count = self._frame_count - self._last_update_frames[group]
        self._last_update_frames[group] = self._frame_count
        bins = slice(group, None, _BIN_GROUP_COUNT)
        observed = self._read_ring(self._input_ring[bins], self._frame_count, count + self._context_frame_count)
        lagged = stack_lags(observed, self._order, _PREDICTION_DELAY_FRAMES)[:, -count:]
        current = observed[:, -count:]

        # An outdated filter can make the residual exceed the input. Without this limit those frames would get almost
        # no weight, and the filter would never adapt to them.
        input_power = compute_power(observed)
        residual_power = self._read_ring(self._residual_power_ring[bins], self._frame_count, count)
        residual_power = np.minimum(residual_power, input_power[:, -count:])
        reference_power = _POWER_FLOOR_FACTOR * input_power.mean(axis=1, keepdims=True)
        weights = compute_frame_weights(residual_power, reference_power, observed.shape[2]) * (residual_power > 0)

        forgetting_factor = np.float32(
            np.exp(-count * self.framing.hop_length / self.framing.rate / self._settings.memory_s)
        )
        lag_precisions = compute_lag_precisions(self._order).astype(np.float32)
        active_counts = np.count_nonzero(weights, axis=1)
        for index in np.flatnonzero(active_counts).tolist():  # a silent bin is neither updated nor decayed
            f = group + _BIN_GROUP_COUNT * index
            self._correlations[f] *= forgetting_factor
            self._correlations[f] += compute_correlations(lagged[index], current[index], weights[index])
            self._effective_frame_counts[f] = forgetting_factor * self._effective_frame_counts[f] + active_counts[index]
            self._coefficients[f] = _fit_coefficients(self._correlations[f], lag_precisions)


def _fit_coefficients(correlations: Array, lag_precisions: Array) -> Array:
    """Return the posterior mean of the coefficients, with a prior precision proportional to the spatial covariance.

    An identity prior alone would over-regularize the weak eigenmodes of the covariance.
    """
    order = len(lag_precisions)
    channel_count = len(correlations) // (order + 1)
    covariance = correlations[:channel_count, :channel_count]
    normalized_covariance = covariance * np.float32(channel_count / (covariance.trace().real + 1e-9))
    regularized = correlations.copy(order="F")
    blocks = regularized.T.reshape(order + 1, channel_count, order + 1, channel_count)
    lags = np.arange(order)
    blocks[lags, :, lags] += _COVARIANCE_PRIOR_WEIGHT * lag_precisions[:, None, None] * normalized_covariance.T
    return fit_fixed_order(regularized, _IDENTITY_PRIOR_WEIGHT * lag_precisions)
