"""Tests of localization, tracking and separation with two microphones. Equation numbers refer to Ding's thesis."""

import subprocess
import sys

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_8,
    RATE,
    add_noise,
    compute_max_error_deg,
    compute_snr_db,
    get_active_sources,
    get_azimuths_deg,
    get_source_ids,
    sample_complex_normal,
    simulate_speakers,
)
from scipy.signal import coherence

from bnp_audition import api
from bnp_audition.dsp.stft import Framing
from bnp_audition.localization.peak_picking import find_peaks
from bnp_audition.localization.stereo.geometry import SINE_GRID, StereoPair, compute_phase_differences
from bnp_audition.localization.stereo.hough import accumulate_hough_votes
from bnp_audition.localization.stereo.kde import compute_reliability
from bnp_audition.localization.stereo.pca import (
    SILENT_FRAME,
    SINGLE_SOURCE_FRAME,
    TWO_SOURCE_FRAME,
    ClassifiedFrames,
    compute_frame_features,
)
from bnp_audition.localization.stereo.peak_picking import compute_prominences, find_stereo_peaks
from bnp_audition.separation.harmonic import extrapolate_harmonics
from bnp_audition.simulation.free_field import make_stereo_array, simulate_diffuse_noise, simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech

STEREO_ARRAY = make_stereo_array(0.04)
THESIS_PAIR = StereoPair(STEREO_ARRAY, Framing(8000, 1024, 512))
METHODS = ["auto", "kde", "hough", "gcc", "duet", "pca"]


def locate_azimuths_deg(audio, array=STEREO_ARRAY, rate=8000, **options):
    return get_azimuths_deg(api.locate(audio, array, rate=rate, **options).sources)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("azimuth_deg", [60, -60])
def test_locate_recovers_a_fractional_delay_with_its_sign(method, azimuth_deg):
    mixture = simulate_speakers(STEREO_ARRAY, [azimuth_deg], rate=8000, snr_db=40)[0]
    tolerance_deg = 5 if method == "gcc" else 2  # diffuse noise biases GCC-PHAT toward broadside
    assert locate_azimuths_deg(mixture, method=method) == pytest.approx([azimuth_deg], abs=tolerance_deg)


@pytest.mark.parametrize("method", ["auto", "kde", "hough", "duet", "pca"])
@pytest.mark.parametrize(("rate", "gain"), [(8000, 1e-3), (48_000, 1e3)])
def test_locate_detects_two_speakers_at_any_sample_rate_and_gain(method, rate, gain):
    mixture = gain * simulate_speakers(STEREO_ARRAY, [4, 51], duration_s=6, rate=rate, snr_db=35)[0]
    assert compute_max_error_deg(locate_azimuths_deg(mixture, rate=rate, method=method), [4, 51]) < 3


@pytest.mark.parametrize("spacing_m", [0.1, 0.2])
def test_hough_locates_speakers_despite_spatial_aliasing(spacing_m):
    array = make_stereo_array(spacing_m)
    mixture = simulate_speakers(array, [-35, 20], duration_s=5)[0]
    assert compute_max_error_deg(locate_azimuths_deg(mixture, array, RATE, method="hough"), [-35, 20]) < 1.5


def test_hough_votes_equal_a_direct_count_of_residuals():
    rng = np.random.default_rng(0)
    phase_differences = rng.uniform(-np.pi, np.pi, 200)
    slopes = rng.uniform(0.3, 20, 200)
    weights = rng.random(200)
    residuals = np.angle(np.exp(1j * (phase_differences - SINE_GRID[:, None] * slopes)))
    expected = (abs(residuals) <= 0.01 * np.pi) @ weights
    np.testing.assert_allclose(accumulate_hough_votes(phase_differences, slopes, weights), expected, atol=1e-9)


def test_reliability_equals_equation_4_18():
    sines = np.random.default_rng(0).random((5, 6))
    expected = np.exp(-min(sines[1:4, 3].std(), sines[2, 2:5].std()))
    assert compute_reliability(sines)[2, 3] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spectrum", "expected"),
    [
        pytest.param([2, 9, 4, 6, 3, 5, 1], {1: 9, 3: 2, 5: 2}, id="highest peak is measured from zero"),
        pytest.param([5, 2, 9, 3, 7], {0: 3, 2: 9, 4: 4}, id="peaks at both ends"),
        pytest.param([9, 1, 6, 5], {0: 9, 2: 5}, id="end of the spectrum is not a saddle"),
        pytest.param([9, 1, 5, 4, 7], {0: 9, 2: 1, 4: 6}, id="higher of two saddles counts"),
        pytest.param([1, 6, 5, 6, 1], {1: 6, 3: 1}, id="first of two equal peaks is higher"),
        pytest.param([0, 0, 3, 3, 8, 8, 0], {0: 0, 2: 0, 4: 8}, id="plateaus"),
    ],
)
def test_prominences_equal_known_values(spectrum, expected):
    spectrum = np.array(spectrum, float)
    peak_indices = find_peaks(spectrum, circular=False)
    assert dict(zip(peak_indices, compute_prominences(spectrum, peak_indices), strict=True)) == expected


def test_find_stereo_peaks_ranks_by_prominence_and_rejects_a_shoulder():
    # The peak at 0.3 is the second highest, but rises only 0.2 above its saddle.
    spectrum = np.interp(SINE_GRID, [-1, -0.5, -0.25, 0, 0.25, 0.3, 0.35, 1], [5, 1, 8, 10, 8, 8.2, 8, 0])
    np.testing.assert_allclose(find_stereo_peaks(spectrum, 0.05), [(0, 1), (-1, 0.4)], atol=1e-9)
    np.testing.assert_allclose(find_stereo_peaks(spectrum, 0.05, 3), [(0, 1), (-1, 0.4), (0.3, 0.02)], atol=1e-9)


def test_scipy_signal_is_imported_only_when_a_spectrum_is_searched():
    script = """
import sys
from bnp_audition import api
from bnp_audition.localization.stereo.geometry import SINE_GRID
from bnp_audition.localization.stereo.peak_picking import find_stereo_peaks

api.make_tracker("respeaker_2mic_hat", 16_000, method="kde")
print("scipy.signal" in sys.modules)
find_stereo_peaks(1 - SINE_GRID**2, 0.1)
print("scipy.signal" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


def test_azimuth_standard_deviation_matches_equation_4_25():
    slope = THESIS_PAIR.phase_slopes[300]
    angle_rad = np.radians(30)
    phase_differences = slope * np.sin(angle_rad) + 0.02 * np.random.default_rng(0).standard_normal(4000)
    spectra = np.exp(1j * np.outer(phase_differences, [1, 0]))
    azimuths_deg = [
        THESIS_PAIR.convert_sine_to_direction(sine).azimuth_deg for sine in compute_phase_differences(spectra) / slope
    ]
    assert np.radians(np.std(azimuths_deg)) == pytest.approx(0.02 / (slope * np.cos(angle_rad)), rel=0.05)


def test_diffuse_noise_is_incoherent_at_half_a_wavelength():
    noise = simulate_diffuse_noise(make_stereo_array(0.1), 20, RATE, np.random.default_rng(0))
    frequencies, squared_coherence = coherence(*noise.T, RATE)
    np.testing.assert_allclose(squared_coherence[2:], np.sinc(2 * frequencies[2:] * 0.1 / 343) ** 2, atol=0.05)
    assert np.interp(343 / 0.2, frequencies, squared_coherence) < 0.005


def test_pca_classifies_silent_single_source_and_interleaved_two_source_frames():
    sines = np.sin(np.radians([np.zeros(513), np.full(513, 51), np.where(np.arange(513) % 2, 4, 51)]))
    frame_gains = [[1e-3], [1], [1]]
    first_channel = np.exp(1j * np.angle(sample_complex_normal(np.random.default_rng(0), 3, 513))) * frame_gains
    second_channel = first_channel * np.exp(-1j * sines * THESIS_PAIR.phase_slopes)
    features = compute_frame_features(np.stack([first_channel, second_channel], axis=2), THESIS_PAIR)
    assert ClassifiedFrames.from_features(features).frame_types.tolist() == [
        SILENT_FRAME,
        SINGLE_SOURCE_FRAME,
        TWO_SOURCE_FRAME,
    ]
    assert features[1, 2] == pytest.approx(np.sin(np.radians(51)))


def test_pca_returns_one_direction_for_a_speaker_who_pauses():
    speech = gate_signal(load_speech(0, 6, 8000), 8000, (0, 1.5), (2.5, 4), (5, 6))
    audio = add_noise(simulate_plane_wave(speech, STEREO_ARRAY, 8000, 35), STEREO_ARRAY, 8000, 35)
    assert locate_azimuths_deg(audio, method="pca") == pytest.approx([35], abs=2)


def test_harmonics_are_extrapolated_below_the_band_despite_a_missing_harmonic():
    frequencies = np.arange(400, 1000, 7.8125)
    amplitudes = sum(np.exp(-(((frequencies - 130 * harmonic) / 15) ** 2)) for harmonic in (4, 6, 7))
    np.testing.assert_allclose(extrapolate_harmonics(amplitudes, frequencies), [390, 260, 130], atol=8)


@pytest.mark.parametrize(("method", "min_snr_db"), [("pca", 3), ("auto", 8)])
def test_separate_recovers_two_speakers(method, min_snr_db):
    mixture, references = simulate_speakers(STEREO_ARRAY, [0, 50], duration_s=6, rate=8000, snr_db=35)
    sources = api.separate(mixture, STEREO_ARRAY, rate=8000, method=method).sources
    assert len(sources) == 2
    for reference in references:
        assert max(compute_snr_db(source.audio, reference) for source in sources) > min_snr_db


@pytest.mark.parametrize("method", METHODS)
def test_locate_detects_no_source_in_silence_or_noise(method):
    silence = np.zeros((5 * 8000, 2))
    assert locate_azimuths_deg(silence, method=method) == []
    assert locate_azimuths_deg(add_noise(silence, STEREO_ARRAY, 8000), method=method) == []


@pytest.mark.parametrize("method", ["auto", "kde", "hough"])
def test_track_assigns_one_id_and_flags_the_front_back_ambiguity(method):
    speech = gate_signal(load_speech(0, 8, RATE), RATE, (0, 4))
    audio = add_noise(simulate_plane_wave(speech, STEREO_ARRAY, RATE, 140), STEREO_ARRAY)
    updates = api.track(audio, STEREO_ARRAY, rate=RATE, method=method).steps
    errors_deg = [
        compute_max_error_deg(get_azimuths_deg(sources), [40]) for sources in get_active_sources(updates, RATE, 1, 4)
    ]
    assert np.mean(np.array(errors_deg) < 3) > 0.8
    assert not any(get_active_sources(updates, start_s=6))
    assert get_source_ids(updates) == {1}
    assert updates[-1].sources[0].mirror_ambiguous


def test_stereo_method_on_a_larger_array_requires_and_uses_a_pair():
    mixture = simulate_speakers(CIRCULAR_ARRAY_8, [25], duration_s=4)[0]
    assert locate_azimuths_deg(mixture, CIRCULAR_ARRAY_8, RATE, method="kde", pair=(7, 1)) == pytest.approx(
        [25], abs=1.5
    )
    with pytest.raises(api.InputError, match="--pair"):
        locate_azimuths_deg(mixture, CIRCULAR_ARRAY_8, RATE, method="kde")


@pytest.mark.parametrize("api_function", [api.locate, api.track, api.separate])
def test_identical_channels_are_rejected_as_mono(api_function):
    with pytest.raises(api.InputError, match="really mono"):
        api_function(np.repeat(load_speech(0, 2, RATE)[:, None], 2, axis=1), STEREO_ARRAY, rate=RATE)
