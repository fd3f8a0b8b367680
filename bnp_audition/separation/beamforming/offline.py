"""Offline separation of sources whose trajectories are known, with one cACGMM component for each trajectory.

The recording is processed in windows. A window is divided into segments in which no source moves far, and each segment
has its own statistics, masks and beamformer weights.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.datatypes import AudioChunk, Direction, TrackedSource
from bnp_audition.dsp.buffers import WindowBuffer
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.separation.beamforming.cacgmm import COVARIANCE, SCATTER, Cacgmm, compute_forgetting_factor
from bnp_audition.separation.beamforming.channel_gains import ChannelGainEstimator
from bnp_audition.separation.beamforming.mvdr import MvdrBeamformer
from bnp_audition.separation.beamforming.settings import FRAME_S, HOP_S, BeamSettings
from bnp_audition.separation.beamforming.whitened_band import WhitenedBand
from bnp_audition.separation.synthesis import SourceSynthesizer
from bnp_audition.tracking.trajectories import Trajectory
from bnp_audition.utils.angles import compute_angle_between_deg
from bnp_audition.utils.array_types import Array, Audio, Spectra
from bnp_audition.voice_activity.segmenter import UtteranceInterval, UtteranceSegmenter

_PRIOR_WEIGHT = 10.0  # the weight of a component's prior, in frames
_DIAGONAL_LOADING = 1e-3  # of the beamformer's noise covariance, relative to the mean power
_CUTOFF_SNR = 1.0  # the beamformer attenuates the bins with a lower output SNR
_EM_ITERATION_COUNT = 3  # before the final E-step
_WINDOW_S = 20.0  # the duration of a window, unless the next limit shortens it
_MAX_WINDOW_VALUE_COUNT = 8_000_000  # bounds the memory of a window's spectra: frames × bins × microphones
_MAX_STATISTICS_VALUE_COUNT = 20_000_000  # bounds the memory of the statistics of a window's segments
_MAX_SOURCE_COUNT = 16  # in one window; the weaker sources are dropped
_MAX_STATIONARY_SPREAD_DEG = 3.0  # a smaller standard deviation of the azimuth is attributed to tracker noise
_MAX_SEGMENT_MOVEMENT_DEG = 5.0  # a segment ends when a source has moved farther
_MIN_SEGMENT_FRAME_COUNT = 8
_PADDING_BEFORE_S = 0.5  # an utterance starts this long before its source's first activity
_PADDING_AFTER_S = 0.8  # and ends this long after the last
_MIN_RELATIVE_ACTIVITY = 0.5  # a source is active where its mean mask exceeds this fraction of its median when tracked


class OfflineBeamformer:
    """Separates a recording in windows of about 20 s.

    Args:
        array: The microphone array. The output estimates each source's image at its first microphone.
        rate: The sample rate in Hz, of both input and output.
        trajectories: Each source's direction at the times when it was active.
        noise_directions: The directions of known noise sources.
        noise: The measured covariance of the robot's noise.
        settings: The post-filter and the modeled band.
        utterances: Whether to split each source's output at its pauses. Otherwise the output covers every window in
            which the source is active, and is silent between its utterances.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        rate: int,
        trajectories: Sequence[Trajectory],
        *,
        noise_directions: Sequence[Direction] = (),
        noise: NoiseProfile | None = None,
        settings: BeamSettings = BeamSettings(),
        utterances: bool = False,
    ) -> None:
        self._trajectories = trajectories
        self._settings = settings
        self._split_at_pauses = utterances
        self._framing = framing = Framing.from_seconds(rate, FRAME_S, HOP_S)
        self._band = WhitenedBand(array, framing, settings.high_hz)
        self._mixture = Cacgmm(self._band, prior_weight=_PRIOR_WEIGHT, noise_directions=noise_directions, noise=noise)
        self._beamformer = MvdrBeamformer(self._band, diagonal_loading=_DIAGONAL_LOADING, cutoff_snr=_CUTOFF_SNR)
        self._gain_estimator = ChannelGainEstimator(framing, len(array))
        self._stft = StreamingStft(framing, len(array))
        self._synthesizer = SourceSynthesizer(framing)
        max_frame_count = _MAX_WINDOW_VALUE_COUNT / (len(framing.frequencies) * len(array))
        self._window_buffer = WindowBuffer(round(min(_WINDOW_S * rate / framing.hop_length, max_frame_count)))
        self._sample_count = 0
        self._frame_count = 0

    def process(self, block: Audio) -> list[AudioChunk]:
        """Buffer `block`, of shape (samples, microphones), and return the chunks of the windows that it completes."""
        self._sample_count += len(block)
        windows = self._window_buffer.process(self._stft.process(block))
        return [chunk for window in windows for chunk in self._separate_window(window)]

    def flush(self) -> list[AudioChunk]:
        """Separate the buffered audio, end all utterances, and return the chunks."""
        windows = self._window_buffer.flush(self._stft.flush())
        chunks = [chunk for window in windows for chunk in self._separate_window(window)]
        return chunks + self._synthesizer.flush(self._sample_count)

    def _separate_window(self, spectra: Spectra) -> list[AudioChunk]:
        framing = self._framing
        first_frame = self._frame_count
        self._frame_count += len(spectra)
        times_s = (
            (first_frame + 1 + np.arange(len(spectra))) * framing.hop_length - framing.frame_length / 2
        ) / framing.rate

        cropped = (_crop_trajectory(trajectory, times_s) for trajectory in self._trajectories)
        active = [trajectory for trajectory in cropped if len(trajectory.times_s)]
        trajectories = sorted(active, key=lambda trajectory: -trajectory.energy)[:_MAX_SOURCE_COUNT]
        present_ids = {trajectory.id for trajectory in trajectories}
        absent_ids = [source_id for source_id in self._synthesizer.open_source_ids if source_id not in present_ids]
        chunks = self._synthesizer.end_utterances(absent_ids, self._sample_count)
        if trajectories:
            source_spectra = self._extract_sources(spectra, trajectories, times_s)
            for trajectory, frames in zip(trajectories, source_spectra, strict=True):
                chunks += self._synthesize_source(trajectory, frames, first_frame, times_s)
        return chunks

    def _synthesize_source(
        self, trajectory: Trajectory, frames: Array, first_frame: int, times_s: Array
    ) -> list[AudioChunk]:
        """Return the chunks of one source's `frames` (frames, all bins). Utterances continue across windows."""
        synthesizer = self._synthesizer
        frame_ranges = _find_utterance_frames(trajectory, times_s) if self._split_at_pauses else [[0, len(frames)]]
        chunks = []
        for start, end in frame_ranges:
            if start > 0 and trajectory.id in synthesizer.open_source_ids:  # it ended with the previous window
                chunks += synthesizer.end_utterances([trajectory.id], self._sample_count)
            direction = _crop_trajectory(trajectory, times_s[start:end]).mean_direction
            source = TrackedSource(trajectory.id, direction.azimuth_deg, direction.elevation_deg, probability=1.0)
            chunks.append(
                synthesizer.synthesize_chunk(source, first_frame + start, frames[start:end], self._sample_count)
            )
            if end < len(frames):
                chunks += synthesizer.end_utterances([trajectory.id], self._sample_count)
        return chunks

    def _extract_sources(self, spectra: Spectra, trajectories: Sequence[Trajectory], times_s: Array) -> Array:
        """Return the separated spectra of one window, of shape (sources, frames, all bins)."""
        source_count = len(trajectories)
        background_count = self._mixture.background_count
        directions = np.stack([_interpolate_directions(trajectory, times_s) for trajectory in trajectories], axis=1)
        segment_value_count = self._mixture.make_statistics(background_count + source_count).size
        max_segment_count = max(_MAX_STATISTICS_VALUE_COUNT // segment_value_count, 1)
        segments = _split_into_segments(directions, max(_MIN_SEGMENT_FRAME_COUNT, len(spectra) // max_segment_count))
        center_directions = directions[[(segment.start + segment.stop) // 2 for segment in segments]]

        if self._gain_estimator.add_spectra(spectra):
            self._mixture.set_channel_gains(self._gain_estimator.gains)
        observations = self._band.whiten_spectra(spectra)
        statistics, masks = self._fit_mixture([observations[segment] for segment in segments], center_directions)

        source_spectra = np.empty((source_count, *spectra.shape[:2]), np.complex64)
        for segment, segment_statistics, segment_masks in zip(segments, statistics, masks, strict=True):
            for source_index in range(source_count):
                component = background_count + source_index
                source_spectra[source_index, segment] = self._beamformer.extract_source(
                    self._beamformer.compute_weights(segment_statistics[COVARIANCE], component),
                    observations[segment],
                    segment_masks[:, component],
                    spectra[segment, :, 0],
                    source_count=source_count,
                    post_filter=self._settings.post_filter,
                )
        if not self._split_at_pauses:
            activities = np.concatenate([segment_masks[:, background_count:].mean(axis=2) for segment_masks in masks])
            for frames, trajectory, activity in zip(source_spectra, trajectories, activities.T, strict=True):
                frames[~_find_audible_frames(trajectory, activity, times_s)] = 0
        return source_spectra

    def _fit_mixture(self, observations: list[Array], directions: Array) -> tuple[list[Array], list[Array]]:
        """Run MAP-EM on the segments of one window, and return each segment's statistics and masks.

        `observations` holds an array (frames, 2, M, bins) for each segment, and `directions` the sources' unit vectors,
        of shape (segments, sources, 3).
        """
        mixture = self._mixture
        source_factors = compute_forgetting_factor(directions[:-1], directions[1:])
        # The background components forget as fast as the fastest source.
        background_factors = np.repeat(source_factors.min(axis=1, keepdims=True), mixture.background_count, axis=1)
        forgetting_factors = np.hstack([background_factors, source_factors]).astype(np.float32)
        priors = [[mixture.make_prior(direction) for direction in segment] for segment in directions]
        statistics = [mixture.make_statistics(forgetting_factors.shape[1]) for _ in observations]

        masks: list[Array] = []
        for iteration in range(_EM_ITERATION_COUNT + 1):
            is_final = iteration == _EM_ITERATION_COUNT
            masks = []
            for frames, segment_statistics, source_priors in zip(observations, statistics, priors, strict=True):
                if iteration:
                    source_scatters = segment_statistics[SCATTER, mixture.background_count :]
                    source_priors = list(map(mixture.learn_prior, source_priors, source_scatters))
                parameters = mixture.estimate_parameters(segment_statistics, source_priors)
                segment_statistics[:] = 0
                # Frames overlap, so the iterations before the final one alternate between the even and the odd frames.
                segment_masks = mixture.estimate_masks(
                    frames if is_final else np.ascontiguousarray(frames[iteration % 2 :: 2]),
                    parameters,
                    segment_statistics,
                    accumulate_scatter=not is_final,
                    accumulate_covariance=is_final,
                )
                masks.append(segment_masks)
            _smooth_statistics(statistics, forgetting_factors)
        return statistics, masks


def _crop_trajectory(trajectory: Trajectory, times_s: Array) -> Trajectory:
    """Return the part of `trajectory` whose padded activity overlaps the ascending frame times `times_s`."""
    return trajectory.get_segment(times_s[0] - _PADDING_AFTER_S, times_s[-1] + _PADDING_BEFORE_S)


def _segment_activity(active_times_s: Array) -> list[UtteranceInterval]:
    """Return the padded utterances of a source that is active at the ascending `active_times_s` alone."""
    segmenter = UtteranceSegmenter(
        _PADDING_BEFORE_S + _PADDING_AFTER_S, padding_before=_PADDING_BEFORE_S, padding_after=_PADDING_AFTER_S
    )
    utterances = []
    for time_s in active_times_s.tolist():
        utterances += segmenter.process(time_s, {0: False})  # the source was inactive until this time
        utterances += segmenter.process(time_s, {0: True})
    return utterances + segmenter.flush()


def _find_utterance_frames(trajectory: Trajectory, times_s: Array) -> list[list[int]]:
    """Return the [start, end) indices into the frame times `times_s` of each utterance of `trajectory`."""
    # Two utterances merge if no frame lies between them.
    is_in_utterance = np.any([utterance.contains(times_s) for utterance in _segment_activity(trajectory.times_s)], 0)
    return np.flatnonzero(np.diff(is_in_utterance, prepend=False, append=False)).reshape(-1, 2).tolist()


def _find_audible_frames(trajectory: Trajectory, activity: Array, times_s: Array) -> Array:
    """Return whether each of the frame times `times_s` lies in an utterance of `trajectory`.

    A tracker misses a source while others mask it, so the frames in which `activity` (frames,), the source's mean
    mask, is high extend an utterance. They start none: without its source, a beamformer passes only the others.
    """
    tracked_activity = np.median(np.interp(trajectory.times_s, times_s, activity))
    active_times_s = np.union1d(trajectory.times_s, times_s[activity > _MIN_RELATIVE_ACTIVITY * tracked_activity])
    utterances = _segment_activity(active_times_s)
    return np.any([u.contains(times_s) for u in utterances if u.contains(trajectory.times_s).any()], axis=0)


def _interpolate_directions(trajectory: Trajectory, times_s: Array) -> Array:
    """Return the unit vectors (frames, 3) of `trajectory` at `times_s`, or its mean direction if it is stationary."""
    if trajectory.compute_azimuth_std_deg() > _MAX_STATIONARY_SPREAD_DEG:
        return trajectory.interpolate_directions(times_s)
    return np.tile(trajectory.mean_direction.vector, (len(times_s), 1))


def _split_into_segments(directions: Array, min_frame_count: int) -> list[slice]:
    """Return frame ranges in which no source of `directions` (frames, sources, 3) moves far.

    Every range but the last has at least `min_frame_count` frames.
    """
    segments = []
    start = 0
    while start < len(directions):
        movement_deg = compute_angle_between_deg(directions[start], directions[start + min_frame_count :])
        has_moved = (movement_deg > _MAX_SEGMENT_MOVEMENT_DEG).any(axis=1)
        end = start + min_frame_count + int(has_moved.argmax()) if has_moved.any() else len(directions)
        segments.append(slice(start, end))
        start = end
    return segments


def _smooth_statistics(statistics: list[Array], forgetting_factors: Array) -> None:
    """Add to each segment's `statistics` those of all others, in place, by a forward and a backward recursion.

    Each term is scaled by the product of the `forgetting_factors` (segments - 1, components) between the two segments.
    """
    factors = forgetting_factors[:, :, None, None]
    for index in range(1, len(statistics)):
        statistics[index] += factors[index - 1] * statistics[index - 1]
    for index in reversed(range(len(statistics) - 1)):
        # The next segment's sum already contains this one, which would return scaled by the factor squared.
        statistics[index] *= 1 - factors[index] ** 2
        statistics[index] += factors[index] * statistics[index + 1]
