"""The count and the identity of sources, end to end: neighbors, walls, walking speakers and faint sources."""

import json
import logging

import numpy as np
import pytest
from click.testing import CliRunner
from scenes import (
    CIRCULAR_ARRAY_4,
    CIRCULAR_ARRAY_8,
    RATE,
    add_noise,
    compute_max_error_deg,
    get_active_sources,
    get_azimuths_deg,
    get_source_ids,
    simulate_speakers,
    write_scene,
)
from scipy.signal import butter, fftconvolve, sosfilt

from bnp_audition import api
from bnp_audition.cli.locate import locate
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.rooms import Room
from bnp_audition.simulation.signals import gate_signal, load_speech, synthesize_machine_noise
from bnp_audition.utils.angles import make_unit_vectors

both_arrays = pytest.mark.parametrize("array", [CIRCULAR_ARRAY_8, CIRCULAR_ARRAY_4], ids=["ring8", "ring4"])


def simulate_turns(array, speaker_index, azimuth_deg, duration_s, *intervals_s):
    speech = gate_signal(load_speech(speaker_index, duration_s, RATE), RATE, *intervals_s)
    return simulate_plane_wave(speech, array, RATE, azimuth_deg)


def simulate_alternating_speakers(array, spacing_deg, pause_s):
    turns_s = [(index * (4 + pause_s), index * (4 + pause_s) + 4) for index in range(4)]
    images = [simulate_turns(array, index, index * spacing_deg, turns_s[-1][1], *turns_s[index::2]) for index in (0, 1)]
    return add_noise(sum(images), array)


@both_arrays
@pytest.mark.parametrize("pause_s", [2, 0.7, 0.2])
@pytest.mark.parametrize("spacing_deg", [20, 30])
def test_alternating_neighbors_are_two_stationary_sources(array, spacing_deg, pause_s):
    sources = api.locate(simulate_alternating_speakers(array, spacing_deg, pause_s), array, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [0, spacing_deg]) < 1
    assert not any(source.moving for source in sources)


@both_arrays
@pytest.mark.parametrize("pause_s", [2, 0.7])
def test_alternating_neighbors_keep_their_own_ids(array, pause_s):
    updates = api.track(simulate_alternating_speakers(array, 30, pause_s), array, rate=RATE).steps
    active_sources = [source for sources in get_active_sources(updates) for source in sources]
    assert {(source.id, 30 * round(source.azimuth_deg / 30)) for source in active_sources} == {(1, 0), (2, 30)}


@both_arrays
def test_walking_speaker_keeps_the_id_through_a_pause_and_is_marked_as_moving(array):
    audio = add_noise(simulate_turns(array, 1, np.linspace(0, 150, 50), 10, (0, 4), (6.5, 10)), array)
    assert get_source_ids(api.track(audio, array, rate=RATE).steps) == {1}
    assert [source.moving for source in api.locate(audio, array, rate=RATE).sources] == [True]


def test_locate_command_marks_only_the_moving_source(tmp_path):
    audio, _ = simulate_speakers(CIRCULAR_ARRAY_8, [np.linspace(0, 120, 30), -90], duration_s=6)
    recording_path, array_path = write_scene(tmp_path, audio, CIRCULAR_ARRAY_8)
    arguments = [str(recording_path), "--array", str(array_path)]
    sources = json.loads(CliRunner().invoke(locate, [*arguments, "--json"]).stdout)["sources"]
    assert sorted((source["azimuth_deg"] > 0, source["moving"]) for source in sources) == [(False, False), (True, True)]
    header, *rows = (line.split() for line in CliRunner().invoke(locate, arguments).stdout.splitlines())
    assert header[-1] == "moving"
    assert sorted((float(row[1]) > 0, row[-1]) for row in rows) == [(False, "no"), (True, "yes")]


@both_arrays
@pytest.mark.parametrize("wall_distance_m", [0.12, 0.2, 0.3, 0.5])
def test_reflection_from_a_nearby_wall_is_not_a_source(array, wall_distance_m):
    pytest.importorskip("pyroomacoustics", reason="room simulation requires `pip install pyroomacoustics`")
    center = np.array([wall_distance_m, 2.4, 1.2])
    responses = Room(0.4).compute_impulse_responses(
        center + 1.5 * make_unit_vectors(60, 8), center + array.positions, max_order=12
    )
    audio = add_noise(fftconvolve(load_speech(1, 10, RATE)[:, None], responses, axes=0)[: 10 * RATE], array)
    # The small array does not resolve the reflection at 120°, which biases the azimuth toward the wall.
    tolerance_deg = 2 if array is CIRCULAR_ARRAY_8 else 7
    assert get_azimuths_deg(api.locate(audio, array, rate=RATE).sources) == pytest.approx([60], abs=tolerance_deg)
    source_counts = [len(s) for s in get_active_sources(api.track(audio, array, rate=RATE).steps, start_s=4)]
    assert np.mean(np.greater(source_counts, 1)) < 0.15  # a faint reflection takes seconds to recognize
    assert np.mean(np.equal(source_counts, 1)) > 0.8  # the speech has pauses


def test_high_frequency_source_is_reported_beside_a_speaker_if_the_array_has_no_grating_lobes():
    hiss = sosfilt(butter(8, 4500, "high", fs=RATE, output="sos"), np.random.default_rng(0).standard_normal(6 * RATE))
    bursts = 0.3 * gate_signal(hiss, RATE, *[(start_s, start_s + 0.1) for start_s in np.arange(1, 6, 0.3)])
    audio = simulate_turns(CIRCULAR_ARRAY_8, 0, 30, 6, (0, 6)) + simulate_plane_wave(
        bursts, CIRCULAR_ARRAY_8, RATE, -80
    )
    sources = api.locate(add_noise(audio, CIRCULAR_ARRAY_8), CIRCULAR_ARRAY_8, rate=RATE).sources
    assert get_azimuths_deg(sources) == pytest.approx([30, -80], abs=3)


@both_arrays
def test_one_requested_source_is_the_speaker_and_not_a_weaker_fan_that_lasts_longer(array):
    fan = 0.25 * simulate_plane_wave(synthesize_machine_noise(12, RATE, np.random.default_rng(0)), array, RATE, -100)
    audio = add_noise(fan + simulate_turns(array, 0, 50, 12, (4, 7)), array, snr_db=35)
    assert compute_max_error_deg(get_azimuths_deg(api.locate(audio, array, rate=RATE).sources), [50, -100]) < 3
    assert get_azimuths_deg(api.locate(audio, array, rate=RATE, sources=1).sources) == pytest.approx([50], abs=3)


@pytest.mark.parametrize("end_s", [4.5, 10])
def test_faint_source_that_is_tracked_is_located_or_named_in_a_warning(end_s, caplog):
    array = CIRCULAR_ARRAY_8
    audio = simulate_turns(array, 0, 30, 10, (0, 10)) + 0.1 * simulate_turns(array, 1, -120, 10, (3, end_s))
    audio = add_noise(audio, array, snr_db=45)
    assert len(get_source_ids(api.track(audio, array, rate=RATE).steps)) == 2
    with caplog.at_level(logging.WARNING):
        sources = api.locate(audio, array, rate=RATE).sources
    assert (len(sources) == 2) != ("azimuth -120°" in caplog.text)
    sources = api.locate(audio, array, rate=RATE, sources=2).sources
    assert get_azimuths_deg(sources) == pytest.approx([30, -120], abs=3)
