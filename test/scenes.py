"""Arrays, simulated scenes and metrics that several test files use."""

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

from bnp_audition.simulation.free_field import make_circular_array, simulate_diffuse_noise, simulate_plane_wave
from bnp_audition.simulation.rooms import Room
from bnp_audition.simulation.signals import SPEAKERS, load_speech
from bnp_audition.utils.angles import make_unit_vectors, wrap_angle_deg

RATE = 16_000
RECORDING_GAIN = 0.03  # scales a source of unit power to a typical recording level (−30 dBFS)
CIRCULAR_ARRAY_8 = make_circular_array(8, 0.1)
CIRCULAR_ARRAY_4 = make_circular_array(4, 0.032)


def add_noise(audio, array, rate=RATE, snr_db=25, seed=0):
    """Add diffuse and sensor noise to `audio`, whose sources have unit power, and apply `RECORDING_GAIN`."""
    rng = np.random.default_rng(seed)
    diffuse_noise = simulate_diffuse_noise(array, len(audio) / rate, rate, rng, pink=True)
    sensor_noise = 0.1 * rng.standard_normal(audio.shape)
    return (RECORDING_GAIN * (audio + 10 ** (-snr_db / 20) * (diffuse_noise + sensor_noise))).astype(np.float32)


def simulate_speakers(array, azimuths_deg, duration_s=4, rate=RATE, snr_db=25, seed=0):
    """Return a noisy free-field mixture (samples, microphones), and each speaker's image at microphone 0.

    Each element of `azimuths_deg` is one speaker's azimuth or trajectory.
    """
    images = []
    for index, azimuth_deg in enumerate(azimuths_deg):
        start_s = 7 * (index // len(SPEAKERS)) + seed  # a clip that is used again starts at another offset
        images.append(
            simulate_plane_wave(load_speech(index, duration_s, rate, start_s=start_s), array, rate, azimuth_deg)
        )
    return add_noise(sum(images), array, rate, snr_db, seed), [RECORDING_GAIN * image[:, 0] for image in images]


def simulate_reverberant_speaker(array, azimuth_deg, rt60_s, duration_s, speaker_index=0):
    """Return a recording of one speaker in a room, and its direct path and early reflections at microphone 0."""
    pytest.importorskip("pyroomacoustics", reason="room simulation requires `pip install pyroomacoustics`")
    array_center = np.array([3.1, 2.6, 1.2])
    source_position = array_center + 1.5 * make_unit_vectors(azimuth_deg, 5)
    responses = Room(rt60_s).compute_impulse_responses(source_position, array_center + array.positions, max_order=25)
    speech = load_speech(speaker_index, duration_s, RATE)
    reverberant = fftconvolve(speech[:, None], responses, axes=0)[: len(speech)]
    early = fftconvolve(speech, responses[: int(0.03 * RATE), 0])[: len(speech)]
    return add_noise(reverberant, array, snr_db=40), RECORDING_GAIN * early


def write_scene(directory, audio, array, rate=RATE, file_name="mix.wav", subtype="FLOAT"):
    """Write `audio` and an array file to `directory`, and return both paths."""
    soundfile.write(directory / file_name, audio, rate, subtype)
    (directory / "array.yaml").write_text(f"microphones: {array.positions.tolist()}\n")
    return directory / file_name, directory / "array.yaml"


def split_randomly(audio, seed=0, boundary_count=40):
    """Split `audio` into blocks of random lengths, including an empty block and a block of one sample."""
    boundaries = np.sort(np.random.default_rng(seed).integers(0, len(audio), boundary_count))
    return np.split(audio, np.sort([*boundaries, boundaries[3], boundaries[5] + 1]))


def sample_complex_normal(rng, *shape):
    """Return circularly symmetric complex normal samples of unit variance."""
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def compute_max_error_deg(estimated_deg, expected_deg):
    """Return the largest angle from an expected azimuth to the nearest estimate, or infinity if the counts differ."""
    if len(estimated_deg) != len(expected_deg):
        return np.inf
    return abs(wrap_angle_deg(np.subtract.outer(expected_deg, estimated_deg))).min(axis=1).max()


def compute_snr_db(estimate, reference):
    """Return the SNR of `estimate`. It is not scale-invariant, so a gain error lowers it."""
    return 10 * np.log10(np.sum(reference**2) / np.sum((estimate - reference) ** 2))


def get_azimuths_deg(sources):
    """Return the azimuth of each of `sources`."""
    return [source.azimuth_deg for source in sources]


def get_active_sources(updates, rate=RATE, start_s=0.0, end_s=np.inf):
    """Return a list of the active sources for each tracker update from `start_s` to `end_s`."""
    return [
        [source for source in update.sources if source.active]
        for update in updates
        if start_s <= update.sample / rate < end_s
    ]


def get_source_ids(updates):
    """Return the set of the source identifiers in the tracker `updates`."""
    return {source.id for update in updates for source in update.sources}
