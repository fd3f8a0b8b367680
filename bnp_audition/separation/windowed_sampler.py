"""Separation by the Gibbs samplers of Otsuka's chapters 3 and 4, one window at a time so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import AudioChunk, Direction
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.separation.dpar.gibbs import DparSampler
from bnp_audition.separation.hdp.posterior import DirectionPosterior, HdpSettings, sample_direction_posterior
from bnp_audition.separation.hdp.source_assignment import SourceAssigner
from bnp_audition.separation.noise_directions import select_unambiguous_directions
from bnp_audition.separation.synthesis import SourceSynthesizer, extend_to_full_band
from bnp_audition.settings import SamplerMethod, define_setting
from bnp_audition.utils.array_types import Array, Audio, ProgressCallback, Spectra, ignore_progress
from bnp_audition.voice_activity.segmenter import UtteranceSegmenter

# The automatic autoregressive order, in frames, is this tap count over the microphone count, clipped to this range.
_AUTOMATIC_TAP_COUNT = 32
_AUTOMATIC_ORDER_RANGE = (5, 12)


@dataclass(frozen=True)
class WindowSettings(HdpSettings):
    """The settings of the samplers `hdp`, `dpar`, `single` and `cascade`."""

    window_s: float = define_setting(20.0, "Duration of the windows that are separated one at a time.", 1.0, 120.0)
    order: int = define_setting(
        0, "Past frames that predict the reverberation in dpar, single and cascade; 0 selects it automatically.", 0, 32
    )


class WindowedSampler:
    """Masks the reference microphone, the first one that is not excluded, for each source.

    An utterance lasts as long as its source is present in every window.

    Args:
        array: The microphone array.
        rate: The sample rate in Hz.
        assigner: Groups the directions of each window's posterior into sources.
        method: The sampler. All except `hdp` also dereverberate.
        noise_directions: The directions of known noise sources. Those that have a speaker's delays are ignored.
        settings: The window length and the sampler's settings.
        seed: The random seed, which is the same for every window.
        on_progress: Called during sampling with the number of input samples done, counting a window in proportion to
            its completed sweeps.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        rate: int,
        assigner: SourceAssigner,
        *,
        method: SamplerMethod = "hdp",
        noise_directions: Sequence[Direction] = (),
        settings: WindowSettings = WindowSettings(),
        seed: int = 0,
        on_progress: Callable[[float], object] = ignore_progress,
    ) -> None:
        self._array = array
        self._assigner = assigner
        self._method = method
        self._noise_directions = noise_directions
        self._settings = settings
        self._seed = seed
        self._on_progress = on_progress
        self._framing = Framing.from_seconds(rate, settings.frame_s, settings.frame_s / 4)
        self._band = self._framing.get_band(0, settings.high_hz)
        self._window_frame_count = round(settings.window_s * rate / self._framing.hop_length)
        self._stft = StreamingStft(self._framing, len(array))
        self._segmenter = UtteranceSegmenter(timeout=0)
        self._synthesizer = SourceSynthesizer(self._framing)
        self._context_spectra: Spectra = self._stft.process(np.zeros((0, len(array))))  # half of the previous window
        self._pending_spectra: list[Spectra] = []
        self._sample_count = 0
        self._completed_frame_count = 0
        self.exclude_microphones(())

    @property
    def window_samples(self) -> int:
        """The length of a window in samples."""
        return self._window_frame_count * self._framing.hop_length

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """From the next window on, use all microphones except those whose indices are in `microphones`."""
        self._used_microphones = self._array.list_microphones_except(microphones)

    def process(self, block: Audio) -> list[AudioChunk]:
        """Buffer `block`, of shape (samples, microphones), and return the chunks of the windows that it completes."""
        self._sample_count += len(block)
        self._pending_spectra.append(self._stft.process(block))
        chunks = []
        while self._sample_count // self._framing.hop_length - self._completed_frame_count >= self._window_frame_count:
            spectra = np.concatenate(self._pending_spectra)
            self._pending_spectra = [spectra[self._window_frame_count :].copy()]
            chunks += self._separate_window(spectra[: self._window_frame_count], self._window_frame_count)
        return chunks

    def flush(self) -> list[AudioChunk]:
        """Separate the last, incomplete window, end all utterances, and return the chunks."""
        if not self._sample_count:
            return []
        spectra = np.concatenate([*self._pending_spectra, self._stft.flush()])
        # A short remainder has too few time-frequency bins for inference, so the previous window's end is prepended.
        window = np.concatenate([self._context_spectra[len(spectra) :], spectra])
        return self._separate_window(window, len(spectra)) + self._end_all_utterances()

    def skip_block(self, block: Audio) -> list[AudioChunk]:
        """Drop `block`, one complete window, to shed load. End all utterances, and return their last chunks."""
        chunks = self._end_all_utterances()
        self._sample_count += len(block)
        self._completed_frame_count += self._stft.skip_block(block)
        return chunks

    def _end_all_utterances(self) -> list[AudioChunk]:
        ended_ids = [utterance.source_id for utterance in self._segmenter.flush()]
        return self._synthesizer.end_utterances(ended_ids, self._sample_count)

    def _separate_window(self, spectra: Spectra, new_frame_count: int) -> list[AudioChunk]:
        """Separate `spectra`, and return the chunks of its last `new_frame_count` frames."""
        framing = self._framing
        first_frame = self._completed_frame_count
        end_frame = first_frame + new_frame_count
        posterior, band_reference = self._sample_posterior(
            spectra[:, self._band, self._used_microphones],
            lambda fraction: self._on_progress((first_frame + fraction * new_frame_count) * framing.hop_length),
        )
        frame_end_samples = (end_frame - np.arange(len(spectra))[::-1]) * framing.hop_length
        assignments = self._assigner.assign_sources(
            posterior, (frame_end_samples - framing.frame_length / 2) / framing.rate
        )

        ended = self._segmenter.process(first_frame, {assignment.source.id: True for assignment in assignments})
        ended_ids = sorted(utterance.source_id for utterance in ended)
        chunks = self._synthesizer.end_utterances(ended_ids, self._sample_count)
        reference_frames = spectra[:, :, self._used_microphones[0]]
        for assignment in assignments:
            source, mask = assignment.source, assignment.mask
            frames = extend_to_full_band(mask * band_reference, mask, reference_frames, self._band)[-new_frame_count:]
            chunks.append(self._synthesizer.synthesize_chunk(source, first_frame, frames, self._sample_count))
        self._context_spectra = spectra[len(spectra) // 2 :].copy()
        self._completed_frame_count = end_frame
        return chunks

    def _sample_posterior(self, spectra: Spectra, progress: ProgressCallback) -> tuple[DirectionPosterior, Array]:
        """Return the posterior for `spectra`, and the reference spectra (frames, band bins) that its masks apply to."""
        reverberation_sampler = None
        if self._method != "hdp":
            automatic_order = int(np.clip(_AUTOMATIC_TAP_COUNT // len(self._used_microphones), *_AUTOMATIC_ORDER_RANGE))
            reverberation_sampler = DparSampler(
                spectra, self._settings.order or automatic_order, use_mixture=self._method == "dpar", seed=self._seed
            )
        array = self._array.select_microphones(self._used_microphones)
        posterior = sample_direction_posterior(
            reverberation_sampler.initial_residual if reverberation_sampler else spectra,
            self._framing.frequencies[self._band],
            array,
            noise_directions=select_unambiguous_directions(array, self._noise_directions),
            settings=self._settings,
            seed=self._seed,
            on_progress=progress,
            after_sweep=reverberation_sampler.run_sweep
            if reverberation_sampler and self._method != "cascade"
            else None,
        )
        return posterior, reverberation_sampler.reference_residual if reverberation_sampler else spectra[:, :, 0]
