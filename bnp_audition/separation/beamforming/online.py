"""Online separation of a tracker's sources, with one cACGMM component for each track.

The statistics are updated recursively. They decay with time, and also when a source moves.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk, Direction, TrackedSource
from bnp_audition.dereverberation.kalman_wpe import KalmanWpe
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.separation.beamforming.cacgmm import COVARIANCE, Cacgmm, SourcePrior, compute_forgetting_factor
from bnp_audition.separation.beamforming.channel_gains import ChannelGainEstimator
from bnp_audition.separation.beamforming.mvdr import MvdrBeamformer
from bnp_audition.separation.beamforming.settings import FRAME_S, HOP_S, FollowingSettings
from bnp_audition.separation.beamforming.whitened_band import WhitenedBand
from bnp_audition.separation.synthesis import SourceSynthesizer
from bnp_audition.utils.angles import compute_angle_between_deg, make_unit_vector
from bnp_audition.utils.array_types import Array, Audio
from bnp_audition.voice_activity.segmenter import UtteranceSegmenter

_PRIOR_WEIGHT = 60.0  # the weight of a component's prior, in frames
_DIAGONAL_LOADING = 2e-2  # of the beamformer's noise covariance, relative to the mean power
_CUTOFF_SNR = 0.5  # the beamformer attenuates the bins with a lower output SNR
_FRAME_STRIDE = 2  # one frame in this many is added to the statistics
_MAX_PRE_ROLL_S = 0.5  # an utterance includes up to this much audio from before its source became active
_MIN_MOVEMENT_DEG = 3.0  # a component's prior follows its track once that has moved farther


@dataclass
class _SourceComponent:
    """The state of one track's mixture component."""

    source: TrackedSource
    prior: SourcePrior
    dereverberator: KalmanWpe
    weights: Array | None = None
    """The beamformer weights, or None between utterances."""
    output_end_frame: int = 0
    """The index after the last synthesized frame, or 0 before the first utterance."""


class OnlineBeamformer:
    """Separates a stream at `ONLINE_SAMPLE_RATE` causally, into utterances of the sources that a tracker reports.

    Args:
        array: The microphone array. The output estimates each source's image at the first microphone in use.
        noise_directions: The directions of known noise sources.
        noise: The measured covariance of the robot's noise.
        settings: The post-filter, the modeled band and the time constants.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        *,
        noise_directions: Sequence[Direction] = (),
        noise: NoiseProfile | None = None,
        settings: FollowingSettings = FollowingSettings(),
    ) -> None:
        self._array = array
        self._noise_directions = noise_directions
        self._noise = noise
        self._settings = settings
        self._framing = framing = Framing.from_seconds(ONLINE_SAMPLE_RATE, FRAME_S, HOP_S)
        self._stft = StreamingStft(framing, len(array))
        self._segmenter = UtteranceSegmenter(timeout=_count_hops_within(settings.hang_s))
        self._synthesizer = SourceSynthesizer(framing)
        self._components: list[_SourceComponent] = []
        # The observations and the reference spectrum of each recent frame. The margin is for the current block.
        pre_roll_frame_count = (
            int((_MAX_PRE_ROLL_S * ONLINE_SAMPLE_RATE - framing.overlap_length) / framing.hop_length) - 2
        )
        self._pre_roll: deque[tuple[Array, Array]] = deque(maxlen=pre_roll_frame_count)
        self._sample_count = 0
        self._frame_count = 0
        self._last_update_frame = 0
        self.exclude_microphones(())

    def update_settings(self, settings: FollowingSettings) -> None:
        """Use `settings` from the next block on. A new `high_hz` applies only after `exclude_microphones`."""
        self._settings = settings
        self._segmenter.set_timeout(_count_hops_within(settings.hang_s))

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """Use all microphones except the indices in `microphones`. Utterances continue, but statistics are reset."""
        self._used_microphones = used = self._array.list_microphones_except(microphones)
        self._band = WhitenedBand(self._array.select_microphones(used), self._framing, self._settings.high_hz)
        self._mixture = Cacgmm(
            self._band,
            prior_weight=_PRIOR_WEIGHT,
            frame_stride=_FRAME_STRIDE,
            noise_directions=self._noise_directions,
            noise=None if self._noise is None else self._noise.select_microphones(used),
        )
        self._beamformer = MvdrBeamformer(self._band, diagonal_loading=_DIAGONAL_LOADING, cutoff_snr=_CUTOFF_SNR)
        self._gain_estimator = ChannelGainEstimator(self._framing, len(used))
        self._statistics = self._mixture.make_statistics(self._mixture.background_count + len(self._components))
        self._pre_roll.clear()
        for component in self._components:
            component.prior = self._mixture.make_prior(component.prior.direction)
            component.dereverberator = KalmanWpe(len(self._band.frequencies))
        self._update_parameters()
        for k, component in enumerate(self._components, self._mixture.background_count):
            if component.weights is not None:
                component.weights = self._compute_weights(k)

    def process(self, block: Audio, sources: Sequence[TrackedSource]) -> list[AudioChunk]:
        """Separate `block` (samples, microphones), given the `sources` tracked at its end, and return the chunks."""
        self._sample_count += len(block)
        return self._separate_block(block, sources)

    def flush(self) -> list[AudioChunk]:
        """Separate the last frames that overlap the input, end all utterances, and return the chunks."""
        zero_padding = np.zeros((self._framing.frame_length - 1, len(self._array)), np.float32)
        chunks = self._separate_block(zero_padding, [component.source for component in self._components])
        return chunks + self._end_all_utterances()

    def skip_block(self, block: Audio) -> list[AudioChunk]:
        """Drop `block` (samples, microphones) to shed load. End all utterances, and return their last chunks."""
        chunks = self._end_all_utterances()
        self._sample_count += len(block)
        self._frame_count += self._stft.skip_block(block)
        self._pre_roll.clear()
        return chunks

    def _separate_block(self, block: Audio, sources: Sequence[TrackedSource]) -> list[AudioChunk]:
        spectra = self._stft.process(block)
        if len(self._used_microphones) < len(self._array):
            spectra = spectra[:, :, self._used_microphones]
        chunks = self._end_finished_utterances(sources)
        is_update_due = self._update_components({source.id: source for source in sources})
        if not len(spectra):
            return chunks

        if self._gain_estimator.add_spectra(spectra):
            self._mixture.set_channel_gains(self._gain_estimator.gains)
        observations = self._band.whiten_spectra(spectra)
        reference_frames = spectra[:, :, 0]
        for k, component in enumerate(self._components, self._mixture.background_count):
            if component.source.active and component.weights is None:
                chunks += self._start_utterance(k, component)
                is_update_due = True
        is_update_due |= self._frame_count >= self._last_update_frame + round(self._settings.relearn_s / HOP_S)
        if is_update_due:
            self._update_parameters()

        masks = self._mixture.estimate_masks(observations, self._parameters, self._statistics)
        for k, component in enumerate(self._components, self._mixture.background_count):
            if component.weights is not None:
                if is_update_due:
                    component.weights = self._compute_weights(k)
                chunks.append(
                    self._synthesize_chunk(component, self._frame_count, observations, masks[:, k], reference_frames)
                )
        self._frame_count += len(observations)
        self._pre_roll.extend(zip(observations, reference_frames, strict=True))
        return chunks

    def _update_components(self, sources: Mapping[int, TrackedSource]) -> bool:
        """Match the components to `sources`, which is keyed by id, and return whether any was added or removed."""
        retained_indices = []
        for index, component in enumerate(self._components):
            if component.source.id in sources:
                component.source = sources[component.source.id]
                retained_indices.append(index)
        if len(retained_indices) == len(self._components) == len(sources):
            return False

        new_ids = sorted(sources.keys() - {component.source.id for component in self._components})
        background_count = self._mixture.background_count
        retained = [*range(background_count), *(background_count + index for index in retained_indices)]
        self._statistics = np.concatenate(
            [self._statistics.take(retained, axis=1), self._mixture.make_statistics(len(new_ids))], axis=1
        )
        self._components = [self._components[index] for index in retained_indices]
        for source_id in new_ids:
            source = sources[source_id]
            prior = self._mixture.make_prior(make_unit_vector(source.azimuth_deg, source.elevation_deg))
            self._mixture.remove_source_from_background(self._statistics, prior)
            dereverberator = KalmanWpe(len(self._band.frequencies))
            self._components.append(_SourceComponent(source, prior, dereverberator))
        self._update_parameters()
        return True

    def _update_parameters(self) -> None:
        """Decay the statistics, move the priors of the sources that have moved, and run the M-step."""
        components = self._components
        background_count = self._mixture.background_count
        elapsed_s = (self._frame_count - self._last_update_frame) * HOP_S
        time_factor = math.exp(-elapsed_s / self._settings.memory_s)
        forgetting_factors = np.full(background_count + len(components), time_factor, np.float32)
        if components:
            prior_directions = np.array([component.prior.direction for component in components])
            sources = [component.source for component in components]
            directions = np.array([make_unit_vector(source.azimuth_deg, source.elevation_deg) for source in sources])
            has_moved = compute_angle_between_deg(prior_directions, directions) > _MIN_MOVEMENT_DEG
            if has_moved.any():
                source_factors = np.where(has_moved, compute_forgetting_factor(prior_directions, directions), 1)
                # The background components forget as fast as the fastest source.
                forgetting_factors[:background_count] *= np.float32(source_factors.min())
                forgetting_factors[background_count:] *= source_factors.astype(np.float32)
                for index in np.flatnonzero(has_moved):
                    components[index].prior = self._mixture.make_prior(directions[index])
        self._statistics *= forgetting_factors[:, None, None]
        source_priors = [component.prior for component in components]
        self._parameters = self._mixture.estimate_parameters(self._statistics, source_priors)
        self._last_update_frame = self._frame_count

    def _compute_weights(self, component_index: int) -> Array:
        return self._beamformer.compute_weights(self._statistics[COVARIANCE], component_index)

    def _start_utterance(self, component_index: int, component: _SourceComponent) -> list[AudioChunk]:
        """Start the output of `component` with the pre-roll, which is also added to its statistics.

        The pre-roll recovers the audio from before the tracker confirmed the source. Nothing starts while the output
        would overlap the overlap-add tail of the source's previous utterance.
        """
        earliest_frame = 0
        if component.output_end_frame:
            earliest_frame = component.output_end_frame + self._framing.overlap_length // self._framing.hop_length
        frame_count = min(len(self._pre_roll), self._frame_count - earliest_frame)
        if frame_count < 0:
            return []
        component.dereverberator.clear_history()
        self._update_parameters()
        if frame_count == 0:
            component.weights = self._compute_weights(component_index)
            return []
        observations, reference_frames = (np.stack(rows[-frame_count:]) for rows in zip(*self._pre_roll, strict=True))
        is_target = np.arange(self._statistics.shape[1]) == component_index
        masks = self._mixture.estimate_masks(
            observations,
            self._parameters,
            self._statistics,
            accumulate_scatter=is_target,
            accumulate_covariance=is_target,
        )
        component.weights = self._compute_weights(component_index)
        first_frame = self._frame_count - frame_count
        mask = masks[:, component_index]
        return [self._synthesize_chunk(component, first_frame, observations, mask, reference_frames)]

    def _end_finished_utterances(self, sources: Sequence[TrackedSource]) -> list[AudioChunk]:
        """Pass the activity of `sources` to the segmenter, and return the last chunk of each utterance that it ends."""
        ended = self._segmenter.process(self._frame_count, {source.id: source.active for source in sources})
        if not ended:
            return []
        ended_ids = {utterance.source_id for utterance in ended}
        chunks = []
        for component in self._components:
            if component.source.id in ended_ids and component.weights is not None:  # otherwise no output had started
                component.weights = None
                chunks += self._synthesizer.end_utterances([component.source.id], self._sample_count)
        return chunks

    def _end_all_utterances(self) -> list[AudioChunk]:
        self._segmenter.flush()
        for component in self._components:
            component.weights = None
        return self._synthesizer.flush(self._sample_count)

    def _synthesize_chunk(
        self, component: _SourceComponent, first_frame: int, observations: Array, mask: Array, reference_frames: Array
    ) -> AudioChunk:
        assert component.weights is not None
        frames = self._beamformer.extract_source(
            component.weights,
            observations,
            mask,
            reference_frames,
            source_count=sum(other.weights is not None for other in self._components),
            post_filter=self._settings.post_filter,
            dereverberator=component.dereverberator,
        )
        component.output_end_frame = first_frame + len(frames)
        return self._synthesizer.synthesize_chunk(component.source, first_frame, frames, self._sample_count)


def _count_hops_within(duration_s: float) -> int:
    """Return the largest n with n * HOP_S <= `duration_s`."""
    hop_count = round(duration_s / HOP_S)
    return hop_count if hop_count * HOP_S <= duration_s else hop_count - 1
