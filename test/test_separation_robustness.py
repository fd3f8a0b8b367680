"""The separators where the plane-wave model is wrong or ambiguous, given the true directions."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from scenes import (
    CIRCULAR_ARRAY_4,
    CIRCULAR_ARRAY_8,
    RATE,
    RECORDING_GAIN,
    add_noise,
    compute_snr_db,
    simulate_speakers,
)
from scipy.signal import butter, fftconvolve, sosfilt

from bnp_audition import api
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import Direction, TrackedSource
from bnp_audition.dereverberation.kalman_wpe import KalmanWpe
from bnp_audition.dsp.stft import Framing, compute_stft
from bnp_audition.separation.beamforming.offline import OfflineBeamformer
from bnp_audition.separation.beamforming.online import OnlineBeamformer
from bnp_audition.separation.noise_directions import select_unambiguous_directions
from bnp_audition.simulation.free_field import DelayLine, make_stereo_array, simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech
from bnp_audition.tracking.trajectories import Trajectory

OFFLINE_AND_ONLINE = pytest.mark.parametrize("online", [False, True], ids=["offline", "online"])
BLOCK_SAMPLE_COUNT = 1024
PAIR = make_stereo_array(0.1)


def make_linear_array(microphone_count, length_m):
    return MicrophoneArray(np.outer(np.linspace(-0.5, 0.5, microphone_count), [0, length_m, 0]))


def separate_known_sources(mixture, array, directions, online, intervals_s=None, **options):
    """Return the signal of each of `directions`, which is tracked during its (start, end) in `intervals_s`."""
    intervals_s = intervals_s or [(0.3, np.inf)] * len(directions)
    block_starts = np.arange(0, len(mixture), BLOCK_SAMPLE_COUNT)
    times_s = block_starts / RATE
    sources = [TrackedSource(k, d.azimuth_deg, d.elevation_deg, 1.0) for k, d in enumerate(directions)]
    is_tracked = [(start_s <= times_s) & (times_s < end_s) for start_s, end_s in intervals_s]
    if online:
        beamformer = OnlineBeamformer(array, **options)
        chunks = []
        for index, start in enumerate(block_starts):
            tracked = [source for source in sources if is_tracked[source.id][index]]
            chunks += beamformer.process(mixture[start : start + BLOCK_SAMPLE_COUNT], tracked)
    else:
        trajectories = [
            Trajectory(s.id, np.array([(t, s.azimuth_deg, s.elevation_deg, 1, 1) for t in times_s[is_tracked[s.id]]]))
            for s in sources
        ]
        beamformer = OfflineBeamformer(array, RATE, trajectories, **options)
        chunks = beamformer.process(mixture)
    signals = np.zeros((len(directions), len(mixture)))
    for chunk in chunks + beamformer.flush():
        signals[chunk.source.id, chunk.first_sample :][: len(chunk.samples)] = chunk.samples
    return signals


def simulate_spherical_wave(signal, array, position):
    """Return the free-field image (samples, microphones) of a point source at `position`, in meters."""
    distances_m = np.linalg.norm(array.positions - position, axis=1)
    delay_line = DelayLine(signal, RATE)
    delays_s = distances_m / array.speed_of_sound
    image = np.column_stack([delay_line.apply_delay(np.full(len(signal), delay_s)) for delay_s in delays_s])
    return image * distances_m[0] / distances_m


def simulate_head(signal, array, direction):
    """Return the image (samples, microphones) on a rigid sphere, by the model of Brown and Duda (1998)."""
    radius_m = np.linalg.norm(array.positions[0])
    radius_s = radius_m / array.speed_of_sound
    angles = np.arccos(array.positions @ direction.vector / radius_m)
    delays_s = radius_s * np.where(angles < np.pi / 2, -np.cos(angles), angles - np.pi / 2)
    high_frequency_gains = 1.05 + 0.95 * np.cos(1.2 * angles)
    s = 2j * np.pi * np.fft.rfftfreq(len(signal), 1 / RATE)[:, None]
    responses = np.exp(-s * delays_s) * (2 + high_frequency_gains * radius_s * s) / (2 + radius_s * s)
    return np.fft.irfft(np.fft.rfft(signal)[:, None] * responses, len(signal), axis=0)


def load_shipped_noise_directions():
    parameters = yaml.safe_load((Path(__file__).parents[1] / "config" / "mobile_robot.yaml").read_text())
    angles_deg = parameters["/**/separator"]["ros__parameters"]["noise_directions_deg"].split(",")
    return [Direction(*pair) for pair in np.array(angles_deg, float).reshape(-1, 2).tolist()]


@OFFLINE_AND_ONLINE
@pytest.mark.parametrize(("length_m", "range_m"), [(0.3, 0.3), (0.5, 0.4), (0.8, 0.9)])
def test_near_speaker_on_a_wide_line_is_not_cancelled(online, length_m, range_m):
    array = make_linear_array(8, length_m)
    image = simulate_spherical_wave(load_speech(0, 5, RATE), array, range_m * Direction(10).vector)
    (signal,) = separate_known_sources(add_noise(image, array, snr_db=35), array, [Direction(12)], online)
    assert compute_snr_db(signal, RECORDING_GAIN * image[:, 0]) > 12


@OFFLINE_AND_ONLINE
def test_high_frequencies_are_not_cancelled_when_the_microphones_responses_differ(online):
    array = make_linear_array(8, 0.2)
    image = simulate_plane_wave(load_speech(0, 4, RATE), array, RATE, 0)
    # Each microphone adds a multiple of the first difference, which changes its phase in proportion to frequency.
    image[1:] += np.diff(image, axis=0) * np.random.default_rng(0).uniform(-0.6, 0.6, len(array))
    (signal,) = separate_known_sources(add_noise(image, array, snr_db=40), array, [Direction(0)], online)
    band_pass = butter(4, [1200, 3000], "bandpass", fs=RATE, output="sos")
    assert compute_snr_db(sosfilt(band_pass, signal), sosfilt(band_pass, RECORDING_GAIN * image[:, 0])) > 6


def test_speaker_who_is_tracked_late_is_not_cancelled_online():
    array = make_linear_array(8, 0.5)
    image = simulate_spherical_wave(load_speech(1, 6, RATE), array, [0.6, 0, 0])
    (signal,) = separate_known_sources(add_noise(image, array, snr_db=35), array, [Direction(0)], True, [(3, np.inf)])
    assert compute_snr_db(signal[3 * RATE :], RECORDING_GAIN * image[3 * RATE :, 0]) > 12


@pytest.mark.parametrize(("online", "min_snr_db"), [(False, 10), (True, 6)])
def test_speakers_are_separated_when_a_head_lengthens_the_delays_and_shadows_one_microphone(online, min_snr_db):
    array = make_stereo_array(0.18)
    azimuths_deg = [60, -30]
    images = [simulate_head(load_speech(k, 5, RATE), array, Direction(a)) for k, a in enumerate(azimuths_deg)]
    signals = separate_known_sources(add_noise(sum(images), array), array, [*map(Direction, azimuths_deg)], online)
    for signal, image in zip(signals, images, strict=True):
        assert compute_snr_db(signal, RECORDING_GAIN * image[:, 0]) > min_snr_db


@OFFLINE_AND_ONLINE
@pytest.mark.parametrize(("microphone", "gain_db"), [(2, -12), (3, -20), (0, -20), (1, 12)])
def test_output_does_not_depend_on_a_channel_gain(online, microphone, gain_db):
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [30, -80])
    gains = np.where(np.arange(4) == microphone, 10 ** (gain_db / 20), 1).astype(np.float32)
    expected, actual = (
        separate_known_sources(audio, CIRCULAR_ARRAY_4, [Direction(30), Direction(-80)], online)
        for audio in (mixture, gains * mixture)
    )
    assert compute_snr_db(actual, gains[0] * expected) > 25


@OFFLINE_AND_ONLINE
@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8], ids=["4 microphones", "8 microphones"])
def test_speaker_standing_over_a_planar_array_is_not_taken_for_the_wheels(online, array):
    image = simulate_plane_wave(load_speech(0, 4, RATE), array, RATE, 40, 80)
    (signal,) = separate_known_sources(add_noise(image, array), array, [Direction(40, 75)], online)
    assert compute_snr_db(signal, RECORDING_GAIN * image[:, 0]) > 15


@pytest.mark.parametrize("array", [PAIR, make_linear_array(4, 0.12)], ids=["pair", "line"])
@pytest.mark.parametrize(("method", "stream"), [("auto", False), ("auto", True), ("hdp", False), ("hdp", True)])
def test_shipped_noise_direction_does_not_cancel_a_speaker_at_broadside(array, method, stream):
    mixture, (reference,) = simulate_speakers(array, [0], duration_s=3)
    expected_snr_db, snr_db = (
        compute_snr_db(
            api.separate(mixture, array, rate=RATE, method=method, stream=stream, robot=robot).sources[0].audio,
            reference,
        )
        for robot in (api.Robot(), api.Robot(noise_directions=load_shipped_noise_directions()))
    )
    assert snr_db > max(expected_snr_db - 0.5, 8)


def test_only_noise_directions_that_alias_another_direction_are_ignored():
    below, behind, front_left = Direction(0, -90), Direction(150), Direction(60)
    assert select_unambiguous_directions(PAIR, [below, behind, front_left]) == [front_left]
    assert select_unambiguous_directions(CIRCULAR_ARRAY_4, [below, behind]) == [below, behind]


@OFFLINE_AND_ONLINE
@pytest.mark.parametrize("tracked_count", [1, 2], ids=["other untracked", "other tracked"])
def test_source_is_silent_after_its_track_has_ended(online, tracked_count):
    directions, intervals_s = [Direction(20), Direction(145)], [(0, 3), (3.5, 8)]
    images = [
        simulate_plane_wave(gate_signal(load_speech(k, 8, RATE), RATE, interval_s), CIRCULAR_ARRAY_4, RATE, azimuth_deg)
        for k, (azimuth_deg, interval_s) in enumerate(zip([20, 145], intervals_s, strict=True))
    ]
    mixture = add_noise(sum(images), CIRCULAR_ARRAY_4)
    signal, *_ = separate_known_sources(
        mixture, CIRCULAR_ARRAY_4, directions[:tracked_count], online, intervals_s[:tracked_count]
    )
    assert compute_snr_db(signal, RECORDING_GAIN * images[0][:, 0]) > 12
    assert not signal[round(4.5 * RATE) :].any()


def test_offline_source_keeps_the_speech_that_its_tracker_missed():
    mixture, (reference, _) = simulate_speakers(CIRCULAR_ARRAY_4, [30, -80], duration_s=5)
    directions = [Direction(30), Direction(-80)]
    signal, _ = separate_known_sources(mixture, CIRCULAR_ARRAY_4, directions, False, [(2, 3), (0, 5)])
    assert compute_snr_db(signal, reference) > 12


def test_kalman_wpe_removes_late_reflections_and_does_not_depend_on_the_block_size():
    speech = load_speech(0, 8, RATE)
    response = np.zeros(3000)
    response[[0, 1280, 2304]] = 1, 0.2, -0.1
    framing = Framing(RATE, 1024, 256)
    dry, reverberant = (
        compute_stft(signal[: len(speech), None], framing)[:, :, 0].astype(np.complex64, order="C")
        for signal in (speech, fftconvolve(speech, response))
    )
    whole, blockwise = reverberant.copy(), reverberant.copy()
    KalmanWpe(dry.shape[1]).filter_frames(whole)
    dereverberator = KalmanWpe(dry.shape[1])
    for block in np.array_split(blockwise, 77):
        dereverberator.filter_frames(block)
    np.testing.assert_array_equal(blockwise, whole)
    second_half = slice(len(dry) // 2, None)
    assert np.linalg.norm((whole - dry)[second_half]) < 0.7 * np.linalg.norm((reverberant - dry)[second_half])
