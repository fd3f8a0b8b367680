"""Simulated room recordings with ground truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.speech_corpus import SAMPLE_RATE
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.simulation.free_field import make_circular_array, make_stereo_array, simulate_diffuse_noise
from bnp_audition.simulation.rooms import Room
from bnp_audition.utils.angles import make_unit_vectors, wrap_angle_deg
from bnp_audition.utils.array_types import Array, Audio

ARRAYS_BY_MICROPHONE_COUNT = {
    2: make_stereo_array(0.1),
    4: make_circular_array(4, 0.032),
    8: make_circular_array(8, 0.1),
    16: make_circular_array(16, 0.1),
}
_ARRAY_CENTER_M = np.array([3.2, 2.6, 1.15])
_SNR_DB = 25
_SENSOR_NOISE_GAIN = 0.1  # relative to the diffuse noise


@dataclass(frozen=True, eq=False)
class Scene:
    """A simulated recording and its ground truth.

    Attributes:
        array: The microphone array.
        audio: The recording at `SAMPLE_RATE`, of shape (samples, microphones).
        source_signals: The anechoic signal of each source, of shape (samples,).
        azimuths_deg: The true azimuths, of shape (sources, points), uniformly spaced over the duration.
    """

    array: MicrophoneArray
    audio: Audio
    source_signals: Sequence[Array]
    azimuths_deg: Array

    @property
    def duration_s(self) -> float:
        return len(self.audio) / SAMPLE_RATE


def simulate_room_scene(
    signals: Sequence[Array],
    microphone_count: int,
    rt60_s: float,
    rng: np.random.Generator,
    azimuths_deg: Array | None = None,
) -> Scene:
    """Return a scene with sources 1.2 to 1.8 m away at up to 15° of elevation, in diffuse noise.

    Args:
        signals: The source signals, each of the same shape (samples,).
        microphone_count: A key of `ARRAYS_BY_MICROPHONE_COUNT`. The microphones' gains differ by up to ±0.5 dB.
        rt60_s: The reverberation time, in seconds.
        rng: The random number generator.
        azimuths_deg: Trajectories of shape (sources, points). By default the sources are stationary and well apart.
    """
    array = ARRAYS_BY_MICROPHONE_COUNT[microphone_count]
    room = Room(rt60_s, SAMPLE_RATE)
    if azimuths_deg is None:
        nominal_azimuths_deg: Array
        if microphone_count == 2:
            nominal_azimuths_deg = np.linspace(-55, 55, len(signals))
        else:
            nominal_azimuths_deg = rng.uniform(0, 360) + 85 * np.arange(len(signals))
        azimuths_deg = (nominal_azimuths_deg + rng.uniform(-12, 12, len(signals)))[:, None]
    audio = np.zeros((len(signals[0]), microphone_count))
    for signal, trajectory_deg in zip(signals, azimuths_deg, strict=True):
        distance_m = rng.uniform(1.2, 1.8)
        elevation_deg = rng.uniform(0, 15 if microphone_count > 2 else 0)  # a pair cannot resolve elevation
        positions_m = _ARRAY_CENTER_M + distance_m * make_unit_vectors(trajectory_deg, elevation_deg)
        audio += room.simulate_source(signal, positions_m, _ARRAY_CENTER_M + array.positions)
    noise = simulate_diffuse_noise(array, len(audio) / SAMPLE_RATE, SAMPLE_RATE, rng, pink=True)
    noise = noise + _SENSOR_NOISE_GAIN * rng.standard_normal(audio.shape)
    audio += noise * audio.std() * 10 ** (-_SNR_DB / 20)
    audio *= 10 ** (rng.uniform(-0.5, 0.5, microphone_count) / 20)
    return Scene(array, (0.5 * audio / abs(audio).max()).astype(np.float32), signals, wrap_angle_deg(azimuths_deg))
