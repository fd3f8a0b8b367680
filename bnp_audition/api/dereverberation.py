"""The public calls that dereverberate audio, and that fit the same autoregressive models to any time series."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from bnp_audition.dereverberation.autoregression import OrderPosterior
from bnp_audition.dereverberation.online_wpe import OnlineWpe, OnlineWpeSettings
from bnp_audition.dereverberation.pointwise_order import PointwiseOrders
from bnp_audition.dereverberation.time_series import infer_order_posterior, infer_pointwise_orders
from bnp_audition.pipeline.dereverberation import make_online_dereverberator, run_dereverberation
from bnp_audition.readers.dispatch import RecordingSource, open_recording
from bnp_audition.utils.array_types import Audio


def dereverberate(
    recording: RecordingSource,
    *,
    rate: int | None = None,
    stream: bool = False,
    order: int | None = None,
    progress: bool = True,
) -> Audio:
    """Remove the late reverberation from every channel, by weighted prediction error (WPE).

    Args:
        recording: A sound file, a bag, the result of `open_recording`, or audio of shape (samples, channels).
        rate: The sample rate in Hz. It is required only if the recording is an array of samples.
        stream: Whether to run the causal stage of the `dereverberator` node.
        order: The length of the prediction filter, in frames of 8 ms. By default it is inferred for each frequency,
            or with `stream` chosen by the number of channels.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        Audio of shape (samples, channels), aligned with the input and at its sample rate.
    """
    blocks: list[Audio] = []
    run_dereverberation(open_recording(recording, rate), blocks.append, online=stream, order=order, progress=progress)
    return np.concatenate(blocks)


def make_dereverberator(rate: int, channels: int, *, settings: OnlineWpeSettings = OnlineWpeSettings()) -> OnlineWpe:
    """Create the streaming dereverberator that the `dereverberator` node runs.

    Args:
        rate: The sample rate in Hz.
        channels: The number of channels, from 1 to 32.
        settings: The filter's order and time constant.

    Returns:
        A stage whose `process(block)` takes and returns audio of shape (samples, channels), with a latency of at most
        32 ms. `flush()` returns the remaining samples.
    """
    return make_online_dereverberator(rate, channels, settings)


def order_posterior(series: ArrayLike, *, max_order: int | None = None) -> OrderPosterior:
    """Compute the posterior over the order of a vector autoregression (Otsuka, chapter 5).

    Args:
        series: Real or complex values with zero mean, of shape (samples,) or (samples, dimensions), at any scale.
        max_order: The highest order to evaluate. By default it grows until the posterior's tail is negligible.

    Returns:
        The probability of each order, and the posterior mean of the coefficients.
    """
    return infer_order_posterior(series, max_order)


def pointwise_orders(series: ArrayLike, *, max_order: int = 16, sweeps: int = 10, seed: int = 0) -> PointwiseOrders:
    """Draw an autoregressive order for each sample by Gibbs sampling (Otsuka, equation 5.7).

    Args:
        series: Real or complex values with zero mean, of shape (samples,) or (samples, dimensions), at any scale.
        max_order: The highest order that a sample can have.
        sweeps: The number of sweeps to return. As many are discarded first as burn-in.
        seed: The seed of the sampler.

    Returns:
        The draws, of shape (sweeps, samples), and the mean coefficients.
    """
    return infer_pointwise_orders(series, max_order, sweeps, seed)
