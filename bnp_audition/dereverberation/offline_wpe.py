"""Offline weighted prediction error (WPE) dereverberation of a recording, one window at a time.

A window is long enough to estimate the prediction filters and short enough to bound the memory. See `wpe` for the
method (Nakatani et al. 2010; Yoshioka and Nakatani 2012) and its Bayesian order selection (Otsuka, chapter 5).
"""

from __future__ import annotations

import numpy as np

from bnp_audition.dereverberation.wpe import (
    MAX_ORDER,
    PREDICTION_DELAY_FRAMES,
    WpeSettings,
    dereverberate_spectra,
    make_wpe_framing,
)
from bnp_audition.dsp.buffers import WindowBuffer
from bnp_audition.dsp.stft import SpectralFilter
from bnp_audition.utils.array_types import ProgressCallback, Spectra, ignore_progress

_WINDOW_S = 20.0
_MAX_WINDOW_ELEMENTS = 8_000_000  # frames × bins × channels; shortens the window at high rates and channel counts


class OfflineWpe(SpectralFilter):
    """A stage that dereverberates `(samples, channels)` audio in windows of about 20 s.

    Args:
        sample_rate: Sample rate in Hz.
        channel_count: Number of channels.
        order: Prediction order in frames, at least 1, or None to infer it for each frequency bin of each window.
        settings: Iteration count and limit on the inferred order.
        on_progress: Called with the number of samples done. It can be fractional, and at the end it exceeds the input
            length by the STFT's padding.
    """

    def __init__(
        self,
        sample_rate: int,
        channel_count: int,
        *,
        order: int | None = None,
        settings: WpeSettings = WpeSettings(),
        on_progress: ProgressCallback = ignore_progress,
    ) -> None:
        framing, self._band = make_wpe_framing(sample_rate)
        super().__init__(framing, channel_count)
        self._order = order
        self._settings = settings
        self._on_progress = on_progress
        max_frame_count = _MAX_WINDOW_ELEMENTS / (len(framing.frequencies) * channel_count)
        self._window_buffer = WindowBuffer(round(min(_WINDOW_S * sample_rate / framing.hop_length, max_frame_count)))
        # The last input frames of the previous window, which are the lagged input of the next one.
        self._context: Spectra = np.zeros((0, self._band.stop, channel_count), np.complex64)
        self._processed_frame_count = 0

    def filter_spectra(self, spectra: Spectra, last: bool) -> Spectra:
        """Buffer `(frames, bins, channels)` spectra and return the completed windows; if `last`, all that remain."""
        windows = self._window_buffer.flush(spectra) if last else self._window_buffer.process(spectra)
        if not windows:
            return spectra[:0]
        for window in windows:
            self._dereverberate_in_place(window)
        return windows[0] if len(windows) == 1 else np.concatenate(windows)

    def _dereverberate_in_place(self, window: Spectra) -> None:
        def report_progress(fraction: float) -> None:
            self._on_progress((self._processed_frame_count + fraction * len(window)) * self.framing.hop_length)

        spectra = np.concatenate([self._context, window[:, self._band]])
        window[:, self._band], _ = dereverberate_spectra(
            spectra,
            order=self._order,
            context_frame_count=len(self._context),
            settings=self._settings,
            on_progress=report_progress,
        )
        self._context = spectra[-MAX_ORDER - PREDICTION_DELAY_FRAMES :].copy()
        self._processed_frame_count += len(window)
