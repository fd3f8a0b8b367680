"""The short-time Fourier transform (STFT) and its inverse, for complete signals and for streams."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from bnp_audition.utils.array_types import Array, Audio, Spectra

# NumPy 2's FFT is as fast as SciPy's, whose import takes as long as tracking 30 s of audio. NumPy 1's FFT is slow.
_FFT_BACKEND = scipy if np.__version__.startswith("1.") else np
_FAST_LENGTH_MULTIPLE = 30**20  # divisible by every practical length that has only the prime factors 2, 3 and 5


@dataclass(frozen=True)
class Framing:
    """The parameters of an STFT with a Hann window. It is causal: frame t ends at sample `(t + 1) * hop`."""

    rate: int
    """The sample rate, in Hz."""
    frame_length: int
    """The frame length and FFT size, in samples."""
    hop_length: int
    """The hop length, in samples."""

    @classmethod
    def from_seconds(cls, rate: int, frame_s: float, hop_s: float) -> Framing:
        """Return a framing with nearly the same time and frequency resolution at every sample rate.

        Args:
            rate: The sample rate, in Hz.
            frame_s: The frame length in seconds. It is rounded up to an even length for which the FFT is fast.
            hop_s: The hop length in seconds. It is rounded down, and limited to half a frame.
        """
        half_lengths = itertools.count(round(frame_s * rate / 2))
        half_length = next(length for length in half_lengths if _FAST_LENGTH_MULTIPLE % length == 0)
        hop_length = min(max(int(hop_s * rate + 1e-6), 1), half_length)
        return cls(rate, 2 * half_length, hop_length)

    @property
    def overlap_length(self) -> int:
        """The number of samples common to consecutive frames. Frame 0 starts this long before the signal."""
        return self.frame_length - self.hop_length

    @cached_property
    def frequencies(self) -> Array:
        """The center frequency of each bin in Hz, of shape (bins,)."""
        return np.fft.rfftfreq(self.frame_length, 1 / self.rate)

    @cached_property
    def window(self) -> Array:
        """The periodic Hann window, of shape (size,)."""
        return (np.sin(np.pi * np.arange(self.frame_length) / self.frame_length) ** 2).astype(np.float32)

    def get_band(self, low_hz: float, high_hz: float) -> slice:
        """Return the bins from `low_hz` to `high_hz`, except DC and Nyquist, which are real and carry no phase."""
        first_bin = max(int(np.searchsorted(self.frequencies, low_hz)), 1)
        return slice(first_bin, int(np.searchsorted(self.frequencies[:-1], high_hz, side="right")))


class StreamingStft:
    """The STFT, with the given `framing`, of a stream of `channel_count` channels in blocks of any length."""

    def __init__(self, framing: Framing, channel_count: int) -> None:
        self.framing = framing
        self.channel_count = channel_count
        self._history = np.zeros((channel_count, framing.overlap_length), np.float32)
        # Without `norm`, NumPy 2 transforms in double precision, which is ten times slower. This gain cancels `norm`.
        self._window = framing.window * np.float32(framing.frame_length)

    def process(self, block: Audio) -> Spectra:
        """Return the spectra, of shape (frames, bins, channels), that `block` (samples, channels) completes."""
        frames = self._extract_frames(block)
        if not frames.shape[1]:
            return np.zeros((0, self.framing.frame_length // 2 + 1, self.channel_count), np.complex64)
        return _FFT_BACKEND.fft.rfft(frames * self._window, norm="forward").transpose(1, 2, 0)

    def skip_block(self, block: Audio) -> int:
        """Consume `block` (samples, channels) without transforming it, and return how many frames it completes."""
        return self._extract_frames(block).shape[1]

    def flush(self) -> Spectra:
        """Return the spectra of the remaining frames that overlap the input, by padding it with zeros."""
        return self.process(np.zeros((self.framing.frame_length - 1, self.channel_count), np.float32))

    def _extract_frames(self, block: Audio) -> Array:
        """Append `block`, and return a view of the complete frames, of shape (channels, frames, frame length)."""
        frame_length, hop_length = self.framing.frame_length, self.framing.hop_length
        history_length = self._history.shape[1]
        signal = np.empty((self.channel_count, history_length + len(block)), np.float32)
        signal[:, :history_length] = self._history
        signal[:, history_length:] = block.T
        frame_count = (signal.shape[1] - frame_length) // hop_length + 1
        self._history = signal[:, frame_count * hop_length :].copy()
        strides = (signal.strides[0], signal.itemsize * hop_length, signal.itemsize)
        return np.ndarray((self.channel_count, frame_count, frame_length), np.float32, signal, strides=strides)


class StreamingIstft:
    """The inverse STFT, with the given `framing`, of a stream of `channel_count` channels, by weighted overlap-add.

    If the first input is frame t, the output starts at sample `t * framing.hop - framing.overlap`.
    """

    def __init__(self, framing: Framing, channel_count: int) -> None:
        self.framing = framing
        self._channel_count = channel_count
        self._hops_per_frame = math.ceil(framing.frame_length / framing.hop_length)
        squared_window = np.pad(
            framing.window**2, (0, self._hops_per_frame * framing.hop_length - framing.frame_length)
        )
        normalization = np.resize(squared_window.reshape(self._hops_per_frame, -1).sum(axis=0), framing.frame_length)
        self._synthesis_window = (framing.window / normalization)[:, None]
        self._tail = np.zeros((self._hops_per_frame - 1, framing.hop_length, channel_count), np.float32)

    def process(self, spectra: Spectra) -> Audio:
        """Return one hop of audio for each frame of `spectra`, which has shape (frames, bins, channels)."""
        frame_count = len(spectra)
        hop_length = self.framing.hop_length
        frames = _FFT_BACKEND.fft.irfft(spectra, self.framing.frame_length, axis=1) * self._synthesis_window
        hops = np.zeros((len(self._tail) + frame_count, hop_length, self._channel_count), np.float32)
        hops[: len(self._tail)] = self._tail
        # The shorter of two equivalent loops runs. Both add the oldest frame first, so their sums are identical.
        if frame_count < self._hops_per_frame:
            signal = hops.reshape(-1, self._channel_count)
            for index, frame in enumerate(frames):
                signal[index * hop_length : index * hop_length + len(frame)] += frame
        else:
            for offset in reversed(range(self._hops_per_frame)):
                segments = frames[:, offset * hop_length : (offset + 1) * hop_length]
                hops[offset : offset + frame_count, : segments.shape[1]] += segments
        self._tail = hops[frame_count:].copy()
        return hops[:frame_count].reshape(-1, self._channel_count)

    def flush(self) -> Audio:
        """Return the overlap-add tail of the last frames, of shape (framing.overlap, channels)."""
        return self._tail.reshape(-1, self._channel_count)[: self.framing.overlap_length]


class SpectralFilter(ABC):
    """The base class of a stage that filters `channel_count` channels in the STFT domain with the given `framing`.

    The output is aligned with the input, and has the same length after `flush`.
    """

    def __init__(self, framing: Framing, channel_count: int) -> None:
        self.framing = framing
        self._stft = StreamingStft(framing, channel_count)
        self._istft = StreamingIstft(framing, channel_count)
        self._input_sample_count = 0
        self._next_output_sample = -framing.overlap_length

    @abstractmethod
    def filter_spectra(self, spectra: Spectra, last: bool) -> Spectra:
        """Consume `spectra` and return the filtered frames that are ready; if `last` is true, all that remain.

        The input and the output have shape (frames, bins, channels), and their frame counts may differ.
        """

    def process(self, block: Audio) -> Audio:
        """Consume `block` and return the filtered audio that is ready. Both have shape (samples, channels)."""
        self._input_sample_count += len(block)
        return self._synthesize_output(self.filter_spectra(self._stft.process(block), last=False))

    def flush(self) -> Audio:
        """Return the remaining filtered audio, of shape (samples, channels)."""
        return self._synthesize_output(self.filter_spectra(self._stft.flush(), last=True))

    def _synthesize_output(self, spectra: Spectra) -> Audio:
        """Return the inverse STFT of `spectra`, without the padding before and after the input."""
        audio = self._istft.process(spectra)
        start = self._next_output_sample
        self._next_output_sample += len(audio)
        return audio[max(-start, 0) : max(self._input_sample_count - start, 0)]


def compute_stft(audio: Audio, framing: Framing) -> Spectra:
    """Return the spectra (frames, bins, channels) of each frame of `framing` that overlaps `audio`."""
    stft = StreamingStft(framing, audio.shape[1])
    return np.concatenate([stft.process(audio), stft.flush()])


def normalize_bins(spectra: Spectra) -> tuple[Spectra, Array]:
    """Scale each time-frequency bin of `spectra` (frames, bins, channels) to unit norm across the channels.

    Returns:
        The normalized spectra, in which a silent bin stays zero, and the norms, of shape (frames, bins).
    """
    norms = np.sqrt(np.square(abs(spectra), dtype=np.float64).sum(axis=2))
    scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 1e-30)
    return spectra * scale.astype(np.float32)[..., None], norms
