"""Sample rate conversion for online streams. Its latency is 1 to 2 ms; soxr, which resamples files, has 40 to 120."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.jit import kernel
from bnp_audition.utils.array_types import Array, Audio

_HALF_LENGTH = 16  # half the filter's length, in samples at the lower rate
_RELATIVE_CUTOFF = 0.94  # the cutoff, as a fraction of the lower rate's Nyquist frequency
_KAISER_BETA = 7.0  # the shape parameter of the Kaiser window
_MAX_PHASE_COUNT = 1024  # a rate ratio that needs more polyphase branches gets quantized fractional delays


@kernel
def _apply_polyphase_filter(signal: Array, start_indices: Array, phases: Array, filter_bank: Array) -> Array:
    """Return the output samples, of shape (outputs, channels).

    Args:
        signal: The input, of shape (channels, samples).
        start_indices: The first input sample under the filter for each output, of shape (outputs,).
        phases: The row of `filter_bank` for each output, of shape (outputs,).
        filter_bank: The coefficients, of shape (phases, taps).
    """
    output = np.empty((len(start_indices), len(signal)), np.float32)
    for n in range(len(start_indices)):
        coefficients = filter_bank[phases[n]]
        for channel in range(len(signal)):
            samples = signal[channel, start_indices[n] :]
            total = np.float32(0)
            for tap in range(len(coefficients)):
                total += coefficients[tap] * samples[tap]
            output[n, channel] = total
    return output


class LowLatencyResampler:
    """A polyphase resampler with a Kaiser-windowed sinc filter.

    Output sample n is at the time n / `output_rate`. The output lags the input by at most `latency_samples`
    output samples.

    Args:
        input_rate: The input's sample rate, in Hz.
        output_rate: The output's sample rate, in Hz.
        channel_count: The number of channels.
    """

    def __init__(self, input_rate: int, output_rate: int, channel_count: int) -> None:
        self._input_rate = input_rate
        self._output_rate = output_rate
        self._channel_count = channel_count
        bandwidth_ratio = min(output_rate / input_rate, 1)
        self._half_length = half_length = math.ceil(_HALF_LENGTH / bandwidth_ratio)  # in input samples
        phase_count = min(output_rate // math.gcd(input_rate, output_rate), _MAX_PHASE_COUNT)
        offsets = np.arange(1 - half_length, half_length + 1) - np.arange(phase_count)[:, None] / phase_count
        window = np.i0(_KAISER_BETA * np.sqrt(1 - (offsets / half_length) ** 2))
        coefficients = np.sinc(_RELATIVE_CUTOFF * bandwidth_ratio * offsets) * window
        self._filter_bank = (coefficients / coefficients.sum(axis=1, keepdims=True)).astype(np.float32)
        self._history = np.zeros((channel_count, 2 * half_length), np.float32)
        self._input_count = 0
        self._output_count = 0
        self.latency_samples = 0 if input_rate == output_rate else math.ceil(half_length * output_rate / input_rate) + 1

    def process(self, block: Audio) -> Audio:
        """Return the output samples that `block` completes. Both have shape (samples, channels)."""
        if self._input_rate == self._output_rate:
            return block
        history_length = 2 * self._half_length
        signal = np.empty((self._channel_count, history_length + len(block)), np.float32)
        signal[:, :history_length] = self._history
        signal[:, history_length:] = block.T
        signal_start = self._input_count - history_length
        self._history = signal[:, len(block) :].copy()
        self._input_count += len(block)

        # An output is complete when half a filter of input follows it. The double negation rounds the quotient up.
        output_end = max(-((self._half_length - self._input_count) * self._output_rate // self._input_rate), 0)
        output_indices = np.arange(self._output_count, output_end)
        self._output_count = output_end
        input_indices, remainders = np.divmod(output_indices * self._input_rate, self._output_rate)
        start_indices = input_indices + 1 - self._half_length - signal_start
        phases = remainders * len(self._filter_bank) // self._output_rate
        return _apply_polyphase_filter(signal, start_indices, phases, self._filter_bank)

    def flush(self) -> Audio:
        """Return the remaining output, of shape (samples, channels), by padding the input with zeros."""
        padding_length = self._half_length if self.latency_samples else 0
        return self.process(np.zeros((padding_length, self._channel_count), np.float32))
