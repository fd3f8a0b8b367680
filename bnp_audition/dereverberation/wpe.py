"""Weighted prediction error (WPE) dereverberation of STFT frames, with an order inferred for each frequency bin.

WPE (Nakatani et al. 2010; Yoshioka and Nakatani 2012) predicts the late reverberation from delayed frames, by least
squares weighted with the inverse power of the residual, and subtracts it. The prediction order is selected by the
Bayesian autoregression of Otsuka, section 5.4.3. Unlike in the thesis, the weights s_t are re-estimated from the
residual after spatial whitening of each frequency bin, and the prior variance of the coefficients decays with the lag.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bnp_audition.dereverberation.autoregression import (
    OrderPosterior,
    compute_correlations,
    fit_all_orders,
    fit_fixed_order,
    fit_with_adaptive_truncation,
    stack_lags,
)
from bnp_audition.dsp.stft import Framing
from bnp_audition.settings import Settings, define_setting
from bnp_audition.utils.array_types import Array, ProgressCallback, Spectra, ignore_progress

PREDICTION_DELAY_FRAMES = 2
"""The shortest lag. Earlier reflections are kept, because shorter lags would predict and cancel the speech itself."""
MAX_ORDER = 128
"""The highest inferred prediction order, in frames."""
SILENCE_POWER = 1e-25
"""The power of a time-frequency bin at or below which it is digital silence."""

_FRAME_S = 0.032
_HOP_S = 0.008
_MAX_FREQUENCY_HZ = 12_000.0  # air and wall absorption leave little reverberation above this
_LOG_PRECISION_PER_LAG = 0.13  # growth of the coefficients' log prior precision with each frame of lag
_MAX_LOG_PRECISION = 5
_POWER_FLOOR = 1e-3  # fraction of the mean power; without it, one near-silent frame would dominate the weights
_CENTER_FRAME_WEIGHT = 0.62  # the power is smoothed over three overlapping frames
_ADJACENT_FRAME_WEIGHT = 0.19
_EIGENVALUE_FLOOR = 1e-3  # fraction of the trace that is added to each eigenvalue before whitening
_MIN_ACTIVE_POWER = 1e-12  # fraction of the peak power at or below which a frame gets no weight
_INITIAL_EXPECTED_ORDER = 8.0  # starts the order search in the lowest frequency bin
_INITIAL_ORDER_FRACTION = 0.6  # order of the initial iterations, as a fraction of the final order
# Above these frame counts the correlations use a subset of the frames, which loses little because frames overlap.
_MAX_FINAL_FIT_FRAMES = 1600
_MAX_INITIAL_FIT_FRAMES = 800


@dataclass(frozen=True)
class WpeSettings(Settings):
    """Settings of offline WPE."""

    initial_iteration_count: int = define_setting(
        3, "Number of low-order iterations that estimate the frame weights before the final fit.", 0, 10
    )
    max_tap_count: int = define_setting(256, "Maximum of the inferred order times the channel count.", 16, 2048)


def make_wpe_framing(sample_rate: int) -> tuple[Framing, slice]:
    """Return the STFT framing for `sample_rate` in Hz (32 ms frames, 8 ms hop) and the frequency bins to process."""
    framing = Framing.from_seconds(sample_rate, _FRAME_S, _HOP_S)
    return framing, slice(0, framing.get_band(0, _MAX_FREQUENCY_HZ).stop)


def compute_frame_weights(residual_power: Array, reference_power: Array | float, channel_count: int) -> Array:
    """Compute the WPE weights s_t, the inverse of the smoothed residual power per channel.

    Args:
        residual_power: `(..., frames)` power of the prediction residual, summed over the channels.
        reference_power: Power that the floor is relative to; a scalar or `(..., 1)`.
        channel_count: Number of channels that are summed in `residual_power`.

    Returns:
        `(..., frames)` weights.
    """
    smoothed_power = _CENTER_FRAME_WEIGHT * residual_power + (_POWER_FLOOR * reference_power + SILENCE_POWER)
    smoothed_power[..., 1:] += _ADJACENT_FRAME_WEIGHT * residual_power[..., :-1]
    smoothed_power[..., :-1] += _ADJACENT_FRAME_WEIGHT * residual_power[..., 1:]
    return channel_count / smoothed_power


def compute_lag_precisions(order: int) -> Array:
    """Return the `(order,)` prior precisions of the coefficients, which grow with the lag as reverberation decays."""
    return np.exp(np.minimum(_LOG_PRECISION_PER_LAG * np.arange(order), _MAX_LOG_PRECISION))


def compute_power(vectors: Array) -> Array:
    """Return the `(...)` squared norms of `(..., channels)` vectors, whose last axis must be contiguous."""
    real_and_imaginary = vectors.view(vectors.real.dtype)
    return np.einsum("...m,...m->...", real_and_imaginary, real_and_imaginary)


def limit_frame_power(output_spectra: Spectra, input_spectra: Spectra) -> Spectra:
    """Scale down, in place, each frame of `output_spectra` with more power than in `input_spectra`, and return them.

    Both are `(frames, bins, channels)`. An outdated prediction filter can amplify a frame. All channels get the same
    gain, which preserves the inter-channel phases.
    """
    input_power = np.square(abs(input_spectra)).sum(axis=(1, 2), dtype=float)
    output_power = np.square(abs(output_spectra)).sum(axis=(1, 2), dtype=float)
    for t in np.flatnonzero(output_power > input_power):
        output_spectra[t] *= np.float32(np.sqrt(input_power[t] / output_power[t]))
    return output_spectra


def dereverberate_spectra(
    spectra: Spectra,
    *,
    order: int | None = None,
    context_frame_count: int = 0,
    settings: WpeSettings = WpeSettings(),
    on_progress: ProgressCallback = ignore_progress,
) -> tuple[Spectra, Array]:
    """Remove the late reverberation from `spectra` by WPE.

    Args:
        spectra: `(frames, bins, channels)` STFT with the framing of `make_wpe_framing`.
        order: Prediction order in frames, at least 1, or None to infer it for each frequency bin.
        context_frame_count: Number of leading frames that serve only as lagged input and are not returned.
        settings: Iteration count and limit on the inferred order.
        on_progress: Called with the fraction of the frequency bins that are done.

    Returns:
        The `(frames - context_frame_count, bins, channels)` dereverberated spectra, and the `(bins,)` order of each
        frequency bin, which is 0 for a silent one.
    """
    _, bin_count, channel_count = spectra.shape
    frame_count = len(spectra) - context_frame_count
    output = np.empty((bin_count, frame_count, channel_count), np.complex64)
    orders = np.zeros(bin_count, int)
    max_order = max(min(settings.max_tap_count // channel_count, MAX_ORDER, frame_count // (3 * channel_count)), 1)
    expected_order = _INITIAL_EXPECTED_ORDER  # moving average over frequency, as adjacent bins have similar orders
    for f in range(bin_count):
        predictor = _SubbandPredictor(spectra[:, f], context_frame_count)
        if predictor.has_signal:
            initial_order = min(order or max_order, max(round(_INITIAL_ORDER_FRACTION * (order or expected_order)), 3))
            for iteration in range(settings.initial_iteration_count):
                predictor.update_residual(predictor.fit_coefficients(initial_order, _MAX_INITIAL_FIT_FRAMES, iteration))
            if order is None:
                posterior = fit_with_adaptive_truncation(
                    predictor.fit_order_posterior, round(1.25 * expected_order) + 3, max_order
                )
                predictor.update_residual(posterior.coefficients[: (posterior.order + 2) * channel_count])
                orders[f] = posterior.order
                expected_order = (2 * expected_order + posterior.order) / 3
            else:
                predictor.update_residual(predictor.fit_coefficients(order, _MAX_FINAL_FIT_FRAMES))
                orders[f] = order
        output[f] = predictor.compute_output()
        on_progress((f + 1) / bin_count)
    return limit_frame_power(output.transpose(1, 0, 2), spectra[context_frame_count:]), orders


class _SubbandPredictor:
    """Delayed linear prediction in one frequency bin, after spatial whitening and scaling to unit power."""

    def __init__(self, series: Array, context_frame_count: int) -> None:
        """`series` is `(frames, channels)`; its first `context_frame_count` frames serve only as lagged input."""
        series = np.ascontiguousarray(series)
        power = compute_power(series)
        self.has_signal = bool(power[context_frame_count:].max() > SILENCE_POWER)
        self._is_active = power[context_frame_count:] > _MIN_ACTIVE_POWER * power.max()
        self._context_frame_count = context_frame_count
        self._channel_count = series.shape[1]

        scale = 1 / np.sqrt(power.mean(dtype=float)) if self.has_signal else 1.0
        normalized = series / np.sqrt(power + np.float32(1e-6 / scale**2))[:, None]
        self._whitening = _compute_whitening_matrix(normalized.conj().T @ normalized) * np.float32(scale)
        self._whitened = series @ self._whitening
        self._current = self._whitened[context_frame_count:]
        self._residual = self._current

    def fit_coefficients(self, order: int, max_frame_count: int, frame_offset: int = 0) -> Array:
        """Fit the prediction filter with the weights of the current residual.

        Args:
            order: Prediction order in frames.
            max_frame_count: Number of frames above which an evenly spaced subset is used.
            frame_offset: Index of the subset's first frame, modulo its stride.

        Returns:
            `(order·channels, channels)` coefficients.
        """
        correlations, _ = self._compute_weighted_correlations(order, max_frame_count, frame_offset)
        return fit_fixed_order(correlations, compute_lag_precisions(order))

    def fit_order_posterior(self, max_order: int) -> OrderPosterior:
        """Return the posterior over the orders 0 to `max_order`, with the weights of the current residual."""
        correlations, frame_count = self._compute_weighted_correlations(max_order, _MAX_FINAL_FIT_FRAMES, 0)
        return fit_all_orders(correlations, frame_count, compute_lag_precisions(max_order))

    def update_residual(self, coefficients: Array) -> None:
        """Recompute the prediction residual with `(order·channels, channels)` coefficients."""
        lagged = np.ascontiguousarray(self._stack_lags(len(coefficients) // self._channel_count))
        self._residual = self._current - lagged @ coefficients

    def compute_output(self) -> Array:
        """Return the `(frames, channels)` residual with the whitening and scaling undone."""
        return self._residual @ np.linalg.inv(self._whitening)

    def _stack_lags(self, order: int) -> Array:
        return stack_lags(self._whitened, order, PREDICTION_DELAY_FRAMES)[self._context_frame_count :]

    def _compute_weighted_correlations(self, order: int, max_frame_count: int, frame_offset: int) -> tuple[Array, int]:
        """Return the correlations of at most `max_frame_count` frames, and the number of active frames among them."""
        power = compute_power(self._residual)
        weights = self._is_active * compute_frame_weights(power, power.mean() + 1e-9, self._channel_count)
        stride = math.ceil(len(power) / max_frame_count)
        subset = slice(frame_offset % stride, None, stride)
        correlations = compute_correlations(self._stack_lags(order)[subset], self._current[subset], weights[subset])
        return correlations, self._is_active[subset].sum()


def _compute_whitening_matrix(covariance: Array) -> Array:
    """Return a matrix that approximately whitens row vectors with this `(M, M)` sum of xᴴx, at equal mean power."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    power_fractions = eigenvalues.clip(0) / (eigenvalues.sum(keepdims=True) + 1e-30)
    gains = (len(eigenvalues) * (power_fractions + _EIGENVALUE_FLOOR)) ** -0.5
    return (eigenvectors * gains).astype(np.complex64)
