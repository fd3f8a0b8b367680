"""Separation and localization by the HDP mixture (Otsuka, chapters 3 and 6) on simulated scenes."""

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_4,
    CIRCULAR_ARRAY_8,
    RATE,
    add_noise,
    compute_max_error_deg,
    compute_snr_db,
    get_azimuths_deg,
    simulate_speakers,
)

from bnp_audition import api
from bnp_audition.dsp.stft import Framing, compute_stft
from bnp_audition.separation.hdp.posterior import sample_direction_posterior
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import load_speech, synthesize_machine_noise


def test_masks_of_all_directions_sum_to_one():
    framing = Framing.from_seconds(RATE, 0.064, 0.016)
    band = framing.get_band(0, 4000)
    spectra = compute_stft(simulate_speakers(CIRCULAR_ARRAY_4, [10, 130], duration_s=1)[0], framing)[:-1, band]
    posterior = sample_direction_posterior(
        spectra, framing.frequencies[band], CIRCULAR_ARRAY_4, noise_directions=[api.Direction(0, -90)]
    )
    direction_count = 72 + 1  # the 5° grid and the noise direction
    np.testing.assert_allclose(posterior.compute_mask(range(direction_count)), 1, atol=1e-6)


def test_separate_counts_localizes_and_separates_sources_between_grid_directions():
    mixture, references = simulate_speakers(CIRCULAR_ARRAY_4, [32.5, -117.5], duration_s=3)
    sources = api.separate(mixture, CIRCULAR_ARRAY_4, rate=RATE, method="hdp").sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [32.5, -117.5]) < 1.2
    for reference in references:
        assert max(compute_snr_db(source.audio, reference) for source in sources) > 7


def test_separate_reconstructs_a_moving_source_from_its_azimuth_range():
    mixture, references = simulate_speakers(CIRCULAR_ARRAY_8, [np.linspace(40, 140, 9), -90], duration_s=4)
    ranges = [api.Sector(0, 180), api.Sector(180, 360)]
    sources = api.separate(mixture, CIRCULAR_ARRAY_8, rate=RATE, method="hdp", ranges=ranges).sources
    assert sorted(source.id for source in sources) == [1, 2]
    for source in sources:
        assert compute_snr_db(source.audio, references[source.id - 1]) > 5


def test_separate_excludes_ego_noise_from_a_noise_direction():
    speech = simulate_plane_wave(load_speech(0, 3, RATE), CIRCULAR_ARRAY_8, RATE, 60)
    ego_noise = simulate_plane_wave(
        synthesize_machine_noise(3, RATE, np.random.default_rng(0)), CIRCULAR_ARRAY_8, RATE, 180, -45
    )
    mixture = add_noise(speech + ego_noise, CIRCULAR_ARRAY_8)
    robot = api.Robot(noise_directions=[api.Direction(180, -45)])
    sources = api.separate(mixture, CIRCULAR_ARRAY_8, rate=RATE, method="hdp", robot=robot).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [60]) < 2
    assert compute_snr_db(sources[0].audio, 0.03 * speech[:, 0]) > 5


def test_separate_rejects_overlapping_ranges():
    with pytest.raises(api.InputError, match="overlap"):
        api.separate(
            np.ones((100, 4)),
            CIRCULAR_ARRAY_4,
            rate=RATE,
            method="hdp",
            ranges=[api.Sector(0, 90), api.Sector(80, 120)],
        )
