"""Tracking with two microphones: a stereo estimator on a sliding window, followed by data association."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import TrackedSource, TrackerUpdate
from bnp_audition.dsp.buffers import BlockAligner
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.localization.stereo.estimators import ESTIMATORS
from bnp_audition.localization.stereo.geometry import StereoPair
from bnp_audition.localization.stereo.peak_picking import check_peak_significance, find_stereo_peaks
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.settings import Settings, define_setting
from bnp_audition.tracking.association import TENTATIVE_ID, TrackAssociator
from bnp_audition.utils.array_types import Audio

_FRAMES_PER_ESTIMATE = 3
_MAX_SOURCES = 4
_PROMINENCE_FACTOR = 2.5  # on the estimator's threshold, since a short window's spectrum is noisier than a recording's


@dataclass(frozen=True)
class StereoSettings(Settings):
    """Settings of the stereo tracker."""

    window_s: float = define_setting(1.0, "Length of the sliding analysis window, in seconds.", 0.3, 10.0)
    confirm_s: float = define_setting(0.3, "Seconds a new source must be detected before it is reported.", 0.0, 5.0)
    keep_s: float = define_setting(10.0, "Seconds for which an inactive source keeps its id.", 0.0, 600.0)


class StereoTracker:
    """A `Tracker` that returns an update for every STFT frame, and estimates the directions at every third frame.

    Args:
        array: An array of exactly two microphones.
        rate: Sample rate in hertz.
        method: A key of `ESTIMATORS`.
        settings: The window length and the track management times.
        motion: The robot's ego-motion. The tracks are compensated for its rotation.
        ids: The source of ids for new tracks. By default they count from 1.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        rate: int,
        method: str,
        *,
        settings: StereoSettings = StereoSettings(),
        motion: RobotMotion | None = None,
        ids: Iterator[int] | None = None,
    ) -> None:
        self._estimator = ESTIMATORS[method]
        framing = Framing.from_seconds(rate, self._estimator.frame_s, self._estimator.hop_s)
        self._pair = StereoPair(array, framing)
        self._aligner = BlockAligner(framing.hop_length)
        self._stft = StreamingStft(framing, 2)
        window_frames = round(settings.window_s * rate / framing.hop_length)
        self._window = np.zeros((window_frames, self._pair.full_band.stop, 2), np.complex64)
        self._associator = TrackAssociator(
            ids or itertools.count(1),
            interval_s=_FRAMES_PER_ESTIMATE * framing.hop_length / rate,
            confirmation_s=settings.confirm_s,
            timeout_s=settings.keep_s,
            motion=motion,
            array=array,
        )
        self._sources: tuple[TrackedSource, ...] = ()
        self._frame_count = 0

    def process(self, block: Audio) -> list[TrackerUpdate]:
        """Return the updates that `block`, of shape (samples, 2), completes."""
        updates = []
        for frame in self._stft.process(self._aligner.process(block)):
            self._window[:-1] = self._window[1:]
            self._window[-1] = frame[: self._pair.full_band.stop]
            self._frame_count += 1
            if self._frame_count % _FRAMES_PER_ESTIMATE == 0:
                self._sources = self._associator.update_tracks(self._detect_sources())
            updates.append(TrackerUpdate(self._frame_count * self._pair.framing.hop_length, self._sources))
        return updates

    def flush(self) -> list[TrackerUpdate]:
        """Return an empty list, because `process` leaves no update pending."""
        return []

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """Do nothing, whatever `microphones` holds, because the estimators need both microphones of the pair."""

    def _detect_sources(self) -> list[TrackedSource]:
        spectra = self._window[-self._frame_count :]  # at the start, the window is only partly filled
        spatial_spectrum = self._estimator.compute_spectrum(spectra, self._pair)
        peaks = find_stereo_peaks(spatial_spectrum, _PROMINENCE_FACTOR * self._estimator.min_prominence)[:_MAX_SOURCES]
        is_significant = check_peak_significance(spectra, self._pair, [sine for sine, _ in peaks])
        return [
            TrackedSource(
                id=TENTATIVE_ID,
                azimuth_deg=self._pair.convert_sine_to_direction(sine).azimuth_deg,
                elevation_deg=0.0,
                probability=0.5 + prominence / 2,
                mirror_ambiguous=True,
            )
            for sine, prominence in itertools.compress(peaks, is_significant)
        ]
