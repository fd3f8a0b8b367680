"""Detection of the time-frequency bins that the robot's own loudspeaker explains.

The gate predicts the echo power in each bin as a gain times the peak-held playback power. The gain is an exponentially
weighted least-squares fit of the observed power, so the gate needs neither the echo path's phase nor its exact delay.
"""

from __future__ import annotations

import numpy as np

from bnp_audition.dsp.jit import kernel
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.utils.array_types import Array

_SILENCE_THRESHOLD = 1e-3  # peak to peak, relative to full scale; a quieter segment is converter noise
_PEAK_DECAY = 0.8  # per frame, of the held playback power
_FORGETTING_FACTOR = 0.998  # per frame, of the least-squares statistics
_ECHO_MARGIN = 12.0  # a bin is echo unless its power exceeds the predicted echo power by this factor
_MIN_POWER = 1e-30


class PlaybackGate:
    """A stage that marks the time-frequency bins whose power is explained by the playback signal.

    Args:
        framing: The STFT parameters of the microphone signals.
        band: The STFT bins for which `process` receives the power.
        frames_per_segment: The number of hops in a segment. A segment whose playback is below the silence threshold
            is set to zero.
    """

    def __init__(self, framing: Framing, band: slice, frames_per_segment: int) -> None:
        self._band = band
        self._hop = framing.hop_length
        self._segment_length = frames_per_segment * framing.hop_length
        self._stft = StreamingStft(framing, 1)
        self._bin_count = band.stop - band.start
        self._held_power = np.zeros(self._bin_count)
        self._cross_correlation = np.zeros(self._bin_count)
        self._autocorrelation = np.zeros(self._bin_count)

    def process(self, playback: Array, power: Array) -> Array:
        """Return the `(frames, bins)` echo mask, which is true where the loudspeaker explains the power.

        `playback` is the `(samples,)` loudspeaker signal, with full scale at 1, and holds a whole number of segments.
        `power` is the `(frames, bins)` whitened microphone power of the frames that those samples complete.
        """
        expected_shape = (len(playback) // self._hop, self._bin_count)
        if len(playback) % self._segment_length or power.shape != expected_shape:
            raise ValueError(
                f"Expected a multiple of {self._segment_length} playback samples and power of shape {expected_shape}; "
                f"got {len(playback)} samples and shape {power.shape}."
            )
        samples = np.array(playback, np.float32)
        _zero_silent_segments(samples, self._segment_length)
        spectra = np.ascontiguousarray(self._stft.process(samples[:, None])[:, self._band, 0])
        return _compute_echo_mask(spectra, power, self._held_power, self._cross_correlation, self._autocorrelation)

    def flush(self) -> Array:
        """Return a mask of no frames, because the gate holds none back."""
        return np.zeros((0, self._bin_count), bool)


@kernel
def _zero_silent_segments(samples: Array, segment_length: int) -> None:
    for start in range(0, len(samples), segment_length):
        segment = samples[start : start + segment_length]
        minimum = maximum = segment[0]
        for sample in segment:
            minimum, maximum = min(minimum, sample), max(maximum, sample)
            if maximum - minimum > _SILENCE_THRESHOLD:
                break
        else:
            segment[:] = 0


@kernel
def _compute_echo_mask(
    playback_spectra: Array, power: Array, held_power: Array, cross_correlation: Array, autocorrelation: Array
) -> Array:
    """Return the echo mask, and update the three `(bins,)` statistics in place."""
    frame_count, bin_count = power.shape
    is_echo = np.zeros((frame_count, bin_count), np.bool_)
    for t in range(frame_count):
        for f in range(bin_count):
            playback_power = playback_spectra[t, f].real ** 2 + playback_spectra[t, f].imag ** 2
            reference = max(playback_power, _PEAK_DECAY * held_power[f])
            if reference > _MIN_POWER:
                held_power[f] = reference
                cross_correlation[f] = _FORGETTING_FACTOR * cross_correlation[f] + reference * power[t, f]
                autocorrelation[f] = _FORGETTING_FACTOR * autocorrelation[f] + reference * reference
                # The gain is cross_correlation / autocorrelation; this form avoids the division.
                is_echo[t, f] = power[t, f] * autocorrelation[f] < _ECHO_MARGIN * cross_correlation[f] * reference
            else:
                held_power[f] = 0
    return is_echo
