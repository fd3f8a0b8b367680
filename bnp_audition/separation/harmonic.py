"""Two-microphone separation by time-frequency masking (Ding, chapter 3).

Bins are assigned by their phase difference. Below 400 Hz, where that does not resolve directions, they are assigned by
extrapolating each source's harmonics from the mid band.
"""

from __future__ import annotations

import numpy as np

from bnp_audition.datatypes import AudioChunk, TrackedSource
from bnp_audition.dsp.stft import StreamingStft
from bnp_audition.localization.stereo.geometry import StereoPair, compute_phase_differences, convert_sine_to_deg
from bnp_audition.localization.stereo.pca import SILENT_FRAME, SINGLE_SOURCE_FRAME, TWO_SOURCE_FRAME, ClassifiedFrames
from bnp_audition.separation.synthesis import SourceSynthesizer
from bnp_audition.utils.array_types import Array, Audio, Spectra

_MIN_PITCH_HZ = 80.0  # the lowest fundamental frequency; lower bins belong to no source
_MAX_PITCH_HZ = 400.0  # the highest fundamental frequency
_MID_BAND_HIGH_HZ = 1000.0  # the upper edge of the band in which harmonics are detected
_HARMONIC_WIDTH_HZ = 40.0  # the bandwidth of one harmonic
_MIN_RELATIVE_PEAK_HEIGHT = 0.2  # a harmonic exceeds this fraction of the largest smoothed magnitude


def extrapolate_harmonics(magnitudes: Array, frequencies: Array) -> Array | None:
    """Extrapolate a band's harmonic series to the frequencies below it (equations 3.45 to 3.49).

    `magnitudes` is the band's magnitude spectrum and `frequencies` its evenly spaced bin frequencies in Hz, both of
    shape (bins,). Return the harmonics under the band's lowest peak in Hz, in descending order, or None if the band has
    no harmonic structure.
    """
    bin_width_hz = frequencies[1] - frequencies[0]
    smoothing_bin_count = 2 * round(_HARMONIC_WIDTH_HZ / bin_width_hz / 2 - 0.5) + 1
    smoothed = np.convolve(magnitudes, np.ones(smoothing_bin_count), "same")
    peak_radius = round(_MIN_PITCH_HZ / bin_width_hz)
    neighborhoods = np.lib.stride_tricks.sliding_window_view(np.pad(smoothed, peak_radius), 2 * peak_radius + 1)
    is_peak = (smoothed >= neighborhoods.max(axis=1)) & (smoothed > _MIN_RELATIVE_PEAK_HEIGHT * smoothed.max())
    peaks_hz = frequencies[is_peak]
    spacings_hz = np.diff(peaks_hz)
    spacings_hz = spacings_hz[spacings_hz >= _MIN_PITCH_HZ]
    if not len(spacings_hz) or spacings_hz.min() > _MAX_PITCH_HZ:
        return None
    # The thesis takes the first spacing as the pitch. A missed harmonic doubles that spacing, and its error accumulates
    # with each extrapolated harmonic, so the pitch here is the lowest peak divided by its harmonic number.
    pitch_hz = peaks_hz[0] / max(round(peaks_hz[0] / spacings_hz.min()), 1)
    return np.arange(peaks_hz[0] - pitch_hz, _MIN_PITCH_HZ - bin_width_hz, -pitch_hz)


class HarmonicSeparator:
    """Masks the first microphone for each source, in a second pass over a recording. Each source is one utterance.

    Args:
        pair: The geometry and the STFT framing of the two microphones.
        frames: The first pass's classification of every frame as silent, single-source or double-source.
        sines: The sine of each source's angle from broadside. Source ids count these from 1.
    """

    def __init__(self, pair: StereoPair, frames: ClassifiedFrames, sines: list[float]) -> None:
        self._pair = pair
        self._classified_frames = frames
        self._sines = np.array(sines)
        self._sources = [
            TrackedSource(source_id, pair.convert_sine_to_direction(sine).azimuth_deg, 0.0, 1.0, mirror_ambiguous=True)
            for source_id, sine in enumerate(sines, 1)
        ]
        self._stft = StreamingStft(pair.framing, 2)
        self._synthesizer = SourceSynthesizer(pair.framing)
        self._mid_band = pair.framing.get_band(pair.low_hz, _MID_BAND_HIGH_HZ)
        self._harmonics_hz: list[Array] = [np.zeros(0) for _ in sines]
        self._sample_count = 0
        self._frame_count = 0

    def process(self, block: Audio) -> list[AudioChunk]:
        """Separate `block`, of shape (samples, 2), and return one chunk for each source if it completes a frame."""
        self._sample_count += len(block)
        return self._separate_frames(self._stft.process(block))

    def flush(self) -> list[AudioChunk]:
        """Return the remaining audio of each source, and end its utterance."""
        return self._separate_frames(self._stft.flush()) + self._synthesizer.flush(self._sample_count)

    def _separate_frames(self, spectra: Spectra) -> list[AudioChunk]:
        first_frame = self._frame_count
        self._frame_count += len(spectra)
        if not len(spectra) or not self._sources:
            return []
        masks = self._compute_masks(spectra, slice(first_frame, self._frame_count))
        return [
            self._synthesizer.synthesize_chunk(source, first_frame, mask * spectra[..., 0], self._sample_count)
            for source, mask in zip(self._sources, masks, strict=True)
        ]

    def _compute_masks(self, spectra: Spectra, frame_range: slice) -> Array:
        """Return the masks (sources, frames, bins) for `spectra`, which are the recording's frames in `frame_range`."""
        frame_types = self._classified_frames.frame_types[frame_range]
        source_indices = np.arange(len(self._sines))

        # Double-source frames: equations 3.43, 3.51 and 3.52.
        phase_errors = compute_phase_differences(spectra) - self._sines[:, None, None] * self._pair.phase_slopes
        masks = (np.cos(phase_errors).argmax(axis=0) == source_indices[:, None, None]).astype(np.float32)
        for frame in np.flatnonzero(frame_types == TWO_SOURCE_FRAME):
            self._assign_low_band(masks[:, frame], abs(spectra[frame, :, 0]))

        # A single-source frame belongs entirely to the nearest source: equation 3.41.
        frame_angles_deg = convert_sine_to_deg(self._classified_frames.sines[frame_range])
        nearest_sources = abs(frame_angles_deg - convert_sine_to_deg(self._sines)[:, None]).argmin(axis=0)
        is_single = frame_types == SINGLE_SOURCE_FRAME
        masks[:, is_single] = (nearest_sources == source_indices[:, None])[:, is_single, None]

        masks[:, frame_types == SILENT_FRAME] = 0
        masks[:, :, self._pair.framing.frequencies < _MIN_PITCH_HZ] = 0
        return masks

    def _assign_low_band(self, masks: Array, magnitudes: Array) -> None:
        """Overwrite the low band of one frame's `masks` (sources, bins), from its `magnitudes` (bins,).

        A bin that lies on harmonics of several sources is divided equally between them.
        """
        frequencies = self._pair.framing.frequencies
        mid_band = self._mid_band
        detected = [
            extrapolate_harmonics(mask[mid_band] * magnitudes[mid_band], frequencies[mid_band]) for mask in masks
        ]
        if any(harmonics is not None for harmonics in detected):  # otherwise keep the previous frame's (equation 3.50)
            self._harmonics_hz = [np.zeros(0) if harmonics is None else harmonics for harmonics in detected]
        low_frequencies = frequencies[: mid_band.start, None]
        is_harmonic = np.array(
            [
                (abs(low_frequencies - harmonics) <= _HARMONIC_WIDTH_HZ / 2).any(axis=1)
                for harmonics in self._harmonics_hz
            ]
        )
        masks[:, : mid_band.start] = is_harmonic / is_harmonic.sum(axis=0).clip(1)
