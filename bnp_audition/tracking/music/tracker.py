"""The online tracker of Otsuka's chapter 7: MUSIC spectra, a VB-HMM and a particle filter, then data association."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import TrackedSource, TrackerUpdate
from bnp_audition.localization.music import MusicSettings, MusicStream
from bnp_audition.localization.peak_picking import interpolate_peak_azimuth_deg
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.settings import define_setting
from bnp_audition.tracking.association import TENTATIVE_ID, TrackAssociator
from bnp_audition.tracking.music.particle_filter import ParticleFilter
from bnp_audition.tracking.music.vb_hmm import DEFAULT_MAX_ITERATIONS, VbHmm, train_vb_hmm
from bnp_audition.utils.array_types import Array, Audio

# Two Gaussians can be fitted to pure noise too, but then their means are closer than this.
_MIN_MEAN_SEPARATION_DB = 3.0
# Online training repeats when both this much time has passed and this fraction of the training buffer is new.
_MIN_RETRAINING_INTERVAL_S = 0.5
_MIN_NEW_DATA_FRACTION = 0.1
_ONLINE_MAX_ITERATIONS = 20


@dataclass(frozen=True)
class MusicTrackerSettings(MusicSettings):
    """Settings of the MUSIC tracker, in addition to those of its spectrum."""

    particles: int = define_setting(500, "Number of particles in the particle filter.", 10, 100_000)
    report_probability: float = define_setting(
        0.95, "Posterior probability above which a direction is detected as a source.", 0.0, 1.0
    )
    memory_s: float = define_setting(20.0, "Seconds of recent input to train on if no model is given.", 1.0, 600.0)
    confirm_s: float = define_setting(0.3, "Seconds a new source must be detected before it is reported.", 0.0, 5.0)
    keep_s: float = define_setting(3.0, "Seconds for which an inactive source keeps its id.", 0.0, 600.0)


def train_source_model(
    spectra: Sequence[Array] | Array, circular: bool, *, max_iterations: int = DEFAULT_MAX_ITERATIONS
) -> VbHmm | None:
    """Train a VB-HMM on MUSIC spectra, and check that it distinguishes sources from noise.

    Args:
        spectra: MUSIC spectra in dB, of shape (spectra, directions). Rows of NaN, from digital silence, are ignored.
        circular: Whether the azimuth grid wraps around.
        max_iterations: Maximum number of variational iterations.

    Returns:
        The model, or None if the spectra contain no significant source.
    """
    valid_spectra = np.array([spectrum for spectrum in spectra if not np.isnan(spectrum[0])])
    if len(valid_spectra) == 0:
        return None
    model = train_vb_hmm(valid_spectra, circular, max_iterations=max_iterations)
    if model is None or model.mean_db[1] - model.mean_db[0] < _MIN_MEAN_SEPARATION_DB:
        return None
    return model


class MusicTracker:
    """A `Tracker` that returns one update for each MUSIC spectrum.

    Args:
        array: The microphone array.
        rate: Sample rate in hertz.
        settings: The settings of the spectrum, the particle filter and the track management.
        model: A trained model. If None, the tracker repeatedly trains one on its last `settings.memory_s` of input.
        motion: The robot's ego-motion. The tracks are compensated for its rotation.
        ids: The source of ids for new tracks. By default they count from 1.
        seed: Seed of the particle filter.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        rate: int,
        *,
        settings: MusicTrackerSettings = MusicTrackerSettings(),
        model: VbHmm | None = None,
        motion: RobotMotion | None = None,
        ids: Iterator[int] | None = None,
        seed: int = 0,
    ) -> None:
        self._settings = settings
        self._mirror_ambiguous = array.mirror_ambiguous
        self._music = MusicStream(array, rate, settings)
        interval_s = self._music.interval_samples / rate
        self._particle_filter = ParticleFilter(
            len(self._music.grid),
            self._music.grid.is_circular,
            max_sources=self._music.max_sources,
            particle_count=settings.particles,
            seed=seed,
        )
        self._associator = TrackAssociator(
            ids or itertools.count(1),
            interval_s=interval_s,
            confirmation_s=settings.confirm_s,
            timeout_s=settings.keep_s,
            motion=motion,
            array=array,
        )
        self._model = model
        self._trains_online = model is None
        self._training_buffer: deque[Array] = deque(maxlen=round(settings.memory_s / interval_s))
        self._min_updates_between_trainings = round(_MIN_RETRAINING_INTERVAL_S / interval_s)
        self._next_training_update = self._min_updates_between_trainings
        self._update_count = 0

    def process(self, block: Audio) -> list[TrackerUpdate]:
        """Return the updates that `block`, of shape (samples, microphones), completes."""
        return [self._process_spectrum(spectrum) for spectrum in self._music.process(block)]

    def flush(self) -> list[TrackerUpdate]:
        """Return an empty list, because `process` leaves no update pending."""
        return []

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """Ignore the microphones whose indices are in `microphones` from now on, and use all others."""
        self._music.exclude_microphones(microphones)

    def _process_spectrum(self, spectrum: Array) -> TrackerUpdate:
        self._update_count += 1
        sources = self._associator.update_tracks(self._detect_sources(spectrum))
        return TrackerUpdate(self._update_count * self._music.interval_samples, sources)

    def _detect_sources(self, spectrum: Array) -> list[TrackedSource]:
        is_silent = np.isnan(spectrum[0])
        if self._trains_online and not is_silent:
            self._update_model(spectrum)
        if is_silent or self._model is None:
            self._particle_filter.reset_states()
            return []
        probabilities = self._particle_filter.update_posterior(spectrum, self._model)
        return [
            TrackedSource(
                id=TENTATIVE_ID,
                azimuth_deg=interpolate_peak_azimuth_deg(spectrum, index, self._music.grid),
                elevation_deg=0.0,
                probability=float(probabilities[index]),
                mirror_ambiguous=self._mirror_ambiguous,
            )
            for index in np.flatnonzero(probabilities > self._settings.report_probability).tolist()
        ]

    def _update_model(self, spectrum: Array) -> None:
        """Add `spectrum` to the training buffer, and retrain the model if that is due."""
        self._training_buffer.append(spectrum)
        if self._update_count < self._next_training_update:
            return
        min_new_spectra = round(_MIN_NEW_DATA_FRACTION * len(self._training_buffer))
        self._next_training_update = self._update_count + max(self._min_updates_between_trainings, min_new_spectra)
        circular = self._music.grid.is_circular
        model = train_source_model(self._training_buffer, circular, max_iterations=_ONLINE_MAX_ITERATIONS)
        if model is not None:  # the previous model stays in use through a period without sources
            self._model = model
