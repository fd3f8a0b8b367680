"""A test of the channel order, which compares the observed time differences of arrival with the array's geometry.

It uses the generalized cross-correlation with phase transform (GCC-PHAT; Knapp and Carter, 1976) at onsets, where
the direct path dominates.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.utils.angles import make_unit_vectors
from bnp_audition.utils.array_types import Array, Audio

_FRAME_S = 0.032
_HOP_S = 0.016
_BAND_HZ = (500.0, 3800.0)
_LAG_RESOLUTION_S = 1 / 64_000
_AZIMUTH_STEP_DEG = 6  # of the grid of candidate plane waves
_ELEVATIONS_DEG = (0, 30, 55, 73, -30)  # of that grid; a linear array needs only 0°
_MIN_NEAR_FIELD_APERTURE_M = 0.2
_BODY_DELAY_FACTOR = 1.35  # sound takes this much longer to travel around a head than through free air
_RANGES_PER_APERTURE = (0.7, 0.9, 1.3, 2.0, 4.0)  # of the near sources
_MAX_LOG_POWER_RATIO = 4  # limits the weight of a single frequency bin at an onset
_MIN_TOTAL_IMPROVEMENT = 0.08  # the increase in score for which a permutation is reported
_MIN_SWAP_IMPROVEMENT = _MIN_TOTAL_IMPROVEMENT / 4  # the increase in score for which the search continues


class ChannelOrderScorer:
    """Scores assignments of channels to the microphones of `array`, for audio with the sample rate `rate` in Hz.

    `directions` has the unit vectors, of shape (directions, 3), of the candidate plane waves. By default they are a
    coarse grid around the horizon, and a wide array also has near sources in those directions.
    """

    def __init__(self, array: MicrophoneArray, rate: int, directions: Array | None = None) -> None:
        self._framing = Framing.from_seconds(rate, _FRAME_S, _HOP_S)
        self._band = self._framing.get_band(*_BAND_HZ)
        if directions is None:
            advances_m = _compute_default_advances_m(array)
        else:
            advances_m = array.positions @ directions.reshape(-1, 3).T
        advances_s = advances_m / array.speed_of_sound
        lags = np.rint((advances_s[:, None] - advances_s) / _LAG_RESOLUTION_S).astype(int)
        self._lag_indices = lags + lags.max()  # (microphones, microphones, directions)
        lags_s = _LAG_RESOLUTION_S * np.arange(-lags.max(), lags.max() + 1)
        frequencies = self._framing.frequencies[self._band, None]
        self._phase_shifts = np.exp(-2j * np.pi * frequencies * lags_s).astype(np.complex64)  # (bins, lags)

    def compute_onset_gcc_phat(self, audio: Audio) -> Array:
        """Return the GCC-PHAT, of shape (channels, channels, lags), at the strongest onset in `audio`.

        `audio` has shape (samples, channels). Each frequency bin is weighted by its increase in power, and the
        weights sum to 1, so a plane wave has a peak of 1.
        """
        stft = StreamingStft(self._framing, audio.shape[1])
        spectra = stft.process(audio - audio.mean(axis=0))[2:, self._band]
        power = np.square(abs(spectra)).sum(axis=2, dtype=float)
        onset_strength = np.log((power[2:] + 1e-30) / (power[:-2] + 1e-30)).clip(0, _MAX_LOG_POWER_RATIO) ** 2
        onset_index = onset_strength.sum(axis=1).argmax()
        phasors = np.exp(1j * np.angle(spectra[onset_index + 2])).T
        weights = onset_strength[onset_index] / (onset_strength[onset_index].sum() + 1e-30)
        return ((phasors[:, None] * phasors.conj() * weights.astype(np.float32)) @ self._phase_shifts).real

    def score_assignment(
        self, gcc_phat: Array, microphones: Sequence[int], channels: Sequence[int] | None = None
    ) -> float:
        """Return the peak steered response power (SRP-PHAT), averaged over the onsets, from about 0 to 1.

        Args:
            gcc_phat: Results of `compute_onset_gcc_phat`, of shape (onsets, channels, channels, lags).
            microphones: The indices of the microphones to use.
            channels: The channel that is assigned to each of `microphones`. By default it has the same index.
        """
        return float(self.compute_responses(gcc_phat, microphones, channels).max(axis=1).mean())

    def compute_responses(
        self, gcc_phat: Array, microphones: Sequence[int], channels: Sequence[int] | None = None
    ) -> Array:
        """Return the SRP-PHAT, of shape (onsets, directions), for the arguments of `score_assignment`."""
        first, second = np.triu_indices(len(microphones), 1)
        microphone_indices = np.array(microphones)
        channel_indices = np.array(microphones if channels is None else channels)
        lag_indices = self._lag_indices[microphone_indices[first], microphone_indices[second]]
        # The shape is (onsets, pairs, directions).
        responses = gcc_phat[:, channel_indices[first, None], channel_indices[second, None], lag_indices]
        return responses.mean(axis=1)

    def find_out_of_order_microphones(self, gcc_phat: Array, microphones: list[int]) -> list[int]:
        """Return those of `microphones` whose channels score significantly higher when they are permuted.

        The search is greedy over swaps of two channels. `gcc_phat` has shape (onsets, channels, channels, lags).
        """
        channels = microphones
        initial_score = best_score = self.score_assignment(gcc_phat, microphones)
        for _ in range(len(microphones)):
            candidates = [list(swapped) for swapped in list_swaps(channels)]
            scores = [self.score_assignment(gcc_phat, microphones, candidate) for candidate in candidates]
            if max(scores) < best_score + _MIN_SWAP_IMPROVEMENT:
                break
            channels = candidates[int(np.argmax(scores))]
            best_score = max(scores)
        if best_score > initial_score + _MIN_TOTAL_IMPROVEMENT:
            return [
                microphone for microphone, channel in zip(microphones, channels, strict=True) if microphone != channel
            ]
        return []


def _compute_default_advances_m(array: MicrophoneArray) -> Array:
    """Return how much earlier each candidate wave reaches each microphone, in meters, as (microphones, candidates).

    Without the candidates for a body and for near sources, a permutation of correct channels could fit better.
    """
    elevations_deg = 0 if len(array.principal_axes) == 1 else _ELEVATIONS_DEG
    directions = make_unit_vectors(*np.meshgrid(np.arange(0, 360, _AZIMUTH_STEP_DEG), elevations_deg)).reshape(-1, 3)
    advances_m, aperture_m = [array.positions @ directions.T], array.distances.max()
    if len(array.principal_axes) > 1:
        advances_m.append(_BODY_DELAY_FACTOR * advances_m[0])
    if aperture_m > _MIN_NEAR_FIELD_APERTURE_M:
        offsets = (array.positions - array.positions.mean(axis=0))[:, None]
        advances_m += [
            -np.linalg.norm(ratio * aperture_m * directions - offsets, axis=2) for ratio in _RANGES_PER_APERTURE
        ]
    return np.hstack(advances_m)


def list_swaps(channels: Sequence[int]) -> list[tuple[int, ...]]:
    """Return every order that differs from the distinct `channels` by exchanging two of them."""
    return [
        tuple({first: second, second: first}.get(channel, channel) for channel in channels)
        for first, second in itertools.combinations(channels, 2)
    ]
