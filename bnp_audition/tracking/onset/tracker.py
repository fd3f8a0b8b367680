"""The default tracker: a mixture model over the directions of onsets, with a variable number of sources."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.gain_equalizer import GainEqualizer
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.manifold import make_manifold
from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.datatypes import TrackedSource, TrackerUpdate
from bnp_audition.dsp.buffers import BlockAligner
from bnp_audition.dsp.records import read_records
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.dsp.whitening import whiten_frames
from bnp_audition.echo_cancellation.playback_gate import PlaybackGate
from bnp_audition.errors import InputError
from bnp_audition.localization.onset_detection import FRAME_S, HOP_S, OnsetDetector
from bnp_audition.motion.ego_motion import INCREMENT_SIZE, RobotMotion
from bnp_audition.motion.level_frame import LevelFrame
from bnp_audition.settings import Settings, define_setting
from bnp_audition.tracking.onset.estimates import TrackEstimate
from bnp_audition.tracking.onset.multi_target_filter import FRAMES_PER_UPDATE, make_filter_state, update_tracks
from bnp_audition.tracking.onset.state import SLOT_COUNT, Timing
from bnp_audition.utils.array_types import Array, Audio
from bnp_audition.voice_activity.speech_classifier import SpeechClassifier

_MIN_POWER = 1e-30  # relative to full scale; keeps the level finite
_MIN_OVERHEAD_SPEECH_PROBABILITY = 0.8
_MAX_ELEVATION_DEG = 80.0  # crosstalk into all channels appears at 90°, where the azimuth has no meaning
_MAX_SCALE_DRIFT = 0.1  # of the equalizer's scales from those that the noise profile was adapted to


@dataclass(frozen=True)
class TrackerSettings(Settings):
    """The timeouts of the default tracker."""

    hold_s: float = define_setting(0.6, "Seconds for which a source stays active after its last detection.", 0.2, 5.0)
    keep_s: float = define_setting(10.0, "Seconds for which an inactive source keeps its id.", 0.0, 600.0)


class OnsetTracker:
    """A `Tracker` that chains equalization, whitening, echo gating, onset detection, tracking and classification.

    Args:
        array: The microphone array.
        rate: The sample rate in hertz.
        settings: The timeouts.
        motion: The robot's ego-motion, which the tracks are compensated for, and the array's orientation on it.
        noise: The robot's ego-noise, which the whitening attenuates.
        playback: Whether each block has one more channel after the microphones: the robot's loudspeaker signal.
        ids: The ids to give to new sources. By default they count from 1.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        rate: int,
        *,
        settings: TrackerSettings = TrackerSettings(),
        motion: RobotMotion | None = None,
        noise: NoiseProfile | None = None,
        playback: bool = False,
        ids: Iterator[int] | None = None,
    ) -> None:
        self._level_frame = LevelFrame(array, (motion or RobotMotion()).up_axis)
        self._is_mirror_ambiguous = self._level_frame.array.mirror_ambiguous
        self._channel_count = len(array) + 1 if playback else len(array)
        self._motion = motion
        self._noise = noise
        self._ids = ids or itertools.count(1)
        self._framing = Framing.from_seconds(rate, FRAME_S, HOP_S)
        self._samples_per_update = FRAMES_PER_UPDATE * self._framing.hop_length
        # Measured transfer functions include the gains.
        self._equalizer = None if array.transfer_functions else GainEqualizer(self._framing, len(array))
        self._noise_scales = np.ones(len(array))
        self.exclude_microphones(())
        self.update_settings(settings)

        bin_count = len(self._manifold.angular_frequencies)
        self._aligner = BlockAligner(self._samples_per_update)
        self._stft = StreamingStft(self._framing, len(array))
        self._playback_gate = PlaybackGate(self._framing, self._manifold.band, FRAMES_PER_UPDATE) if playback else None
        self._onset_detector = OnsetDetector(len(array), bin_count)
        self._filter_state = make_filter_state(self._manifold)
        self._speech_classifier = SpeechClassifier(SLOT_COUNT, bin_count, self._timing.update_interval_s)

        # By Parseval's theorem, this converts the sum of a one-sided power spectrum to the signal's mean square.
        self._power_scale = float(2 / (self._framing.frame_length * np.sum(self._framing.window**2)))
        self._sample_count = 0
        # For each slot, the serial number of the last track that was given an id, and that id.
        self._identified_serial_numbers = [0] * SLOT_COUNT
        self._source_ids = [0] * SLOT_COUNT

    def update_settings(self, settings: TrackerSettings) -> None:
        """Apply `settings` from the next update on, and keep all tracks."""
        update_interval_s = self._samples_per_update / self._framing.rate
        self._timing = Timing(update_interval_s, float(settings.hold_s), float(settings.keep_s))

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """From now on, ignore the microphones with the indices `microphones`, and no others."""
        self._excluded_microphones = microphones
        noise = self._noise and self._noise.scale_microphones(self._noise_scales)
        self._manifold = make_manifold(
            self._level_frame.array, self._framing, excluded_microphones=microphones, noise=noise
        )

    def process(self, block: Audio) -> list[TrackerUpdate]:
        """Return the updates that the `(samples, channels)` `block` completes."""
        if block.shape[1:] != (self._channel_count,):
            raise InputError(
                f"block has shape {block.shape}; expected (samples, {self._channel_count}): "
                "the microphones, and the playback channel only if playback=True."
            )
        audio = self._aligner.process(block)
        if not len(audio):
            return []
        interval = self._samples_per_update
        end_samples = range(self._sample_count + interval, self._sample_count + len(audio) + 1, interval)
        self._sample_count += len(audio)

        microphone_audio = audio if self._playback_gate is None else audio[:, :-1]
        spectra = np.ascontiguousarray(self._stft.process(microphone_audio).transpose(2, 0, 1))
        self._equalize_gains(spectra)
        manifold = self._manifold
        whitened = whiten_frames(manifold.whitening, spectra, manifold.first_bin)
        echo_mask = None if self._playback_gate is None else self._playback_gate.process(audio[:, -1], whitened.power)
        onsets = self._onset_detector.process(whitened, echo_mask)
        motions = self._compute_motions(end_samples)
        output = update_tracks(manifold, self._filter_state, self._timing, onsets, spectra, whitened.spectra, motions)
        speech_probabilities = self._speech_classifier.process(output.activities, output.power_spectra).tolist()

        sources: list[list[TrackedSource]] = [[] for _ in end_samples]
        reflection_ids: list[tuple[int, ...]] = [()] * len(end_samples)
        for estimate in read_records(TrackEstimate, output.estimates):
            speech_probability = speech_probabilities[estimate.activity_row]
            if not self._has_id(estimate) and not self._assign_id(estimate, speech_probability):
                continue
            source = self._make_source(estimate, speech_probability)
            if not estimate.is_reflection:
                sources[estimate.update_index].append(self._level_frame.convert_to_array_frame(source))
            elif source.active:
                reflection_ids[estimate.update_index] += (source.id,)
        return [
            TrackerUpdate(end_sample, tuple(sources[index]), reflection_ids=reflection_ids[index])
            for index, end_sample in enumerate(end_samples)
        ]

    def flush(self) -> list[TrackerUpdate]:
        """Return no updates: no stage holds results back, and an incomplete update interval is discarded."""
        return []

    def _equalize_gains(self, spectra: Array) -> None:
        """Equalize `spectra` in place, and keep the noise profile consistent with them."""
        if self._equalizer is None:
            return
        self._equalizer.process(spectra)
        if self._noise and abs(self._equalizer.scales / self._noise_scales - 1).max() > _MAX_SCALE_DRIFT:
            self._noise_scales = self._equalizer.scales.copy()
            self.exclude_microphones(self._excluded_microphones)

    def _compute_motions(self, end_samples: range) -> Array:
        """Return the motion increment for each update, delayed by one update interval to the time of its onsets."""
        if self._motion is None:
            return np.zeros((len(end_samples), INCREMENT_SIZE))
        interval = self._samples_per_update
        boundaries = np.arange(end_samples[0] - 2 * interval, end_samples[-1], interval)
        return self._level_frame.convert_increments(self._motion.compute_increments(boundaries / self._framing.rate))

    def _has_id(self, estimate: TrackEstimate) -> bool:
        return self._identified_serial_numbers[estimate.slot] == estimate.serial_number

    def _assign_id(self, estimate: TrackEstimate, speech_probability: float) -> bool:
        """Give the track an id if it is active and not the robot's noise or a reflection; return whether it got one.

        Wheels, ceiling fans and hum appear near the vertical, so a track there must be speech and must not be below.
        """
        if estimate.activity_probability <= 0.5 or estimate.is_reflection:
            return False
        if estimate.is_near_vertical and (
            speech_probability < _MIN_OVERHEAD_SPEECH_PROBABILITY
            or not 0 < estimate.elevation_deg < _MAX_ELEVATION_DEG
            or estimate.has_flatter_neighbor
        ):
            return False
        self._identified_serial_numbers[estimate.slot] = estimate.serial_number
        self._source_ids[estimate.slot] = next(self._ids)
        return True

    def _make_source(self, estimate: TrackEstimate, speech_probability: float) -> TrackedSource:
        # A planar array cannot distinguish a speaker overhead from a loudspeaker in the robot's body.
        is_side_ambiguous = estimate.is_near_vertical and self._level_frame.array.is_horizontal
        return TrackedSource(
            id=self._source_ids[estimate.slot],
            azimuth_deg=estimate.azimuth_deg,
            elevation_deg=estimate.elevation_deg,
            probability=estimate.activity_probability,
            active=estimate.activity_probability > 0.5,
            azimuth_std_deg=estimate.azimuth_std_deg,
            elevation_std_deg=estimate.elevation_std_deg,
            level_db=10 * math.log10(max(self._power_scale * estimate.power, _MIN_POWER)),
            speech_probability=speech_probability,
            mirror_ambiguous=self._is_mirror_ambiguous or is_side_ambiguous,
        )
