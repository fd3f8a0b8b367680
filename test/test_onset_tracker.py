"""The default tracker, end to end, on simulated scenes."""

import numpy as np
import pytest
import soxr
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
    split_randomly,
)

from bnp_audition import api
from bnp_audition.simulation.free_field import make_stereo_array, simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech, synthesize_machine_noise
from bnp_audition.tracking.onset.tracker import OnsetTracker
from bnp_audition.utils.angles import wrap_angle_deg

MIXTURE_AZIMUTHS_DEG = [41.3, -102.7]


def run_tracker(audio, array=CIRCULAR_ARRAY_8, **options):
    return api.track(audio, array, rate=RATE, **options).steps


def compute_correct_fraction(updates, expected_azimuths_deg, tolerance_deg=3, **time_range):
    """Return the fraction of the updates whose active sources match the expected count and azimuths."""
    errors_deg = [
        compute_max_error_deg(get_azimuths_deg(sources), expected_azimuths_deg)
        for sources in get_active_sources(updates, **time_range)
    ]
    return np.mean(np.less(errors_deg, tolerance_deg))


def sort_by_azimuth(sources):
    return sorted(sources, key=lambda source: source.azimuth_deg)


def simulate_loudspeaker_echo(playback, array):
    """Return the direct path and one reflection of the robot's loudspeaker signal."""
    direct_path = 3 * simulate_plane_wave(np.roll(playback, 40), array, RATE, 180)
    return direct_path + simulate_plane_wave(np.roll(playback, 300), array, RATE, -110)


@pytest.fixture(scope="module")
def mixture():
    return simulate_speakers(CIRCULAR_ARRAY_8, MIXTURE_AZIMUTHS_DEG, duration_s=5)[0]


def test_two_speakers_are_tracked_below_grid_resolution_with_uncertainty_and_level(mixture):
    updates = run_tracker(mixture)
    assert compute_correct_fraction(updates, MIXTURE_AZIMUTHS_DEG, 1.5, start_s=0.6) > 0.9
    assert get_source_ids(updates) == {1, 2}
    for source in get_active_sources(updates)[60]:
        assert 0 < source.azimuth_std_deg < 5
        assert -50 < source.level_db < -20


@pytest.mark.parametrize("gain", [1e-3, 1e3, 32768])
def test_tracks_are_invariant_to_gain_and_dc_offset(mixture, gain):
    for expected, actual in zip(run_tracker(mixture), run_tracker(gain * (mixture + 0.2)), strict=True):
        if expected.sample > RATE:
            expected_azimuths_deg = sorted(get_azimuths_deg(expected.sources))
            assert sorted(get_azimuths_deg(actual.sources)) == pytest.approx(expected_azimuths_deg, abs=0.5)


def test_updates_are_causal_and_independent_of_block_size(mixture):
    tracker = api.make_tracker(CIRCULAR_ARRAY_8, RATE)
    updates = [update for block in split_randomly(mixture[: len(mixture) // 2]) for update in tracker.process(block)]
    assert repr(updates) == repr(list(run_tracker(mixture)[: len(updates)]))
    assert len(updates) > 70


def test_updates_with_playback_and_motion_are_independent_of_block_size(mixture):
    playback = gate_signal(load_speech(2, 5, RATE), RATE, (1, 3))
    audio = np.column_stack([mixture + 0.01 * simulate_loudspeaker_echo(playback, CIRCULAR_ARRAY_8), 0.1 * playback])
    motion = api.RobotMotion.from_poses(np.array([[0, 0, 0, 0], [2, 0.2, 0, 5], [5, 0.3, 0, 0]]))
    expected = OnsetTracker(CIRCULAR_ARRAY_8, RATE, motion=motion, playback=True).process(audio)
    tracker = OnsetTracker(CIRCULAR_ARRAY_8, RATE, motion=motion, playback=True)
    updates = [update for block in split_randomly(audio) for update in tracker.process(block)]
    assert get_source_ids(expected)
    assert repr(updates + tracker.flush()) == repr(expected)


@pytest.mark.parametrize(("playback", "channel_count"), [(True, 2), (False, 3), (False, 1)])
def test_block_with_wrong_channel_count_is_rejected(playback, channel_count):
    tracker = OnsetTracker(make_stereo_array(0.1), RATE, playback=playback)
    with pytest.raises(api.InputError, match=rf"shape \(512, {channel_count}\)"):
        tracker.process(np.zeros((512, channel_count), np.float32))


def test_period_only_decimates_the_updates(mixture):
    tracker = api.make_tracker(CIRCULAR_ARRAY_8, RATE, period_s=0.048)
    updates = [update for block in split_randomly(mixture) for update in tracker.process(block)]
    assert repr(updates) == repr(list(run_tracker(mixture)[1::2]))


def test_update_settings_keeps_the_tracks_and_applies_the_new_timeout(mixture):
    tracker = OnsetTracker(CIRCULAR_ARRAY_8, RATE)
    tracker.process(mixture)
    tracker.update_settings(api.TrackerSettings(hold_s=1, keep_s=1))
    updates = tracker.process(np.zeros((3 * RATE, 8), np.float32))
    assert get_source_ids(updates[:1]) == {1, 2}
    assert not updates[-1].sources


def test_quiet_speaker_is_located_beside_a_loud_one():
    loud = simulate_plane_wave(load_speech(0, 6, RATE), CIRCULAR_ARRAY_4, RATE, 30)
    quiet = 0.2 * simulate_plane_wave(load_speech(1, 6, RATE), CIRCULAR_ARRAY_4, RATE, -120)
    sources = api.locate(add_noise(loud + quiet, CIRCULAR_ARRAY_4), CIRCULAR_ARRAY_4, rate=RATE).sources
    assert get_azimuths_deg(sources) == pytest.approx([30, -120], abs=3)


@pytest.mark.parametrize("rate", [8000, 44100, 96000])
def test_azimuths_are_independent_of_sample_rate(mixture, rate):
    sources = api.locate(soxr.resample(mixture, RATE, rate), CIRCULAR_ARRAY_8, rate=rate).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), MIXTURE_AZIMUTHS_DEG) < 1


@pytest.mark.parametrize(
    ("array", "method"),
    [
        (CIRCULAR_ARRAY_8, "auto"),
        (CIRCULAR_ARRAY_4, "auto"),
        (make_stereo_array(0.1), "auto"),
        (CIRCULAR_ARRAY_8, "music"),
        (CIRCULAR_ARRAY_4, "music"),
    ],
)
def test_silence_and_diffuse_noise_create_no_track(array, method):
    silence = np.zeros((4 * RATE, len(array)))
    audio = np.vstack([silence, add_noise(silence, array), silence])
    assert not get_source_ids(run_tracker(audio, array, method=method))


@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_8, CIRCULAR_ARRAY_4], ids=["ring8", "ring4"])
def test_overhead_and_common_mode_sound_create_no_track(array):
    overhead = simulate_plane_wave(load_speech(0, 4, RATE), array, RATE, 30, 85)
    common_mode = load_speech(1, 4, RATE)[:, None]
    assert not get_source_ids(run_tracker(add_noise(overhead + common_mode, array), array))


def test_elevation_is_estimated():
    audio = add_noise(simulate_plane_wave(load_speech(0, 3, RATE), CIRCULAR_ARRAY_8, RATE, -30, 35), CIRCULAR_ARRAY_8)
    assert api.locate(audio, CIRCULAR_ARRAY_8, rate=RATE).sources[0].elevation_deg == pytest.approx(35, abs=3)


def test_speaker_is_reported_within_300_ms_and_keeps_the_id_through_a_pause():
    speech = gate_signal(load_speech(1, 10, RATE), RATE, (1, 3), (8, 10))
    updates = run_tracker(
        add_noise(simulate_plane_wave(speech, CIRCULAR_ARRAY_4, RATE, 120), CIRCULAR_ARRAY_4), CIRCULAR_ARRAY_4
    )
    onset_s = np.argmax(abs(speech) > 0.3) / RATE
    pause_updates = [update for update in updates if 4.5 < update.sample / RATE < 8]
    assert any(get_active_sources(updates, end_s=onset_s + 0.3))
    assert all(len(update.sources) == 1 and not update.sources[0].active for update in pause_updates)
    assert get_source_ids(updates) == {1}
    assert get_active_sources(updates)[-20]


def test_minutes_of_silence_and_noise_do_not_degrade_tracking(mixture):
    tracker = api.make_tracker(CIRCULAR_ARRAY_8, RATE)
    silence = np.zeros((10 * RATE, 8), np.float32)
    noise = add_noise(silence, CIRCULAR_ARRAY_8)
    for _ in range(10):
        assert not get_source_ids(tracker.process(silence) + tracker.process(noise))
    assert compute_correct_fraction(tracker.process(mixture)[20:], MIXTURE_AZIMUTHS_DEG) > 0.9


def test_crossing_speakers_keep_their_ids():
    audio, _ = simulate_speakers(CIRCULAR_ARRAY_8, [np.linspace(-60, 60, 30), np.linspace(60, -60, 30)], duration_s=10)
    active_sources = get_active_sources(run_tracker(audio))
    ids_before = [source.id for source in sort_by_azimuth(active_sources[50])]
    ids_after = [source.id for source in sort_by_azimuth(active_sources[-40])]
    assert ids_before == ids_after[::-1]
    assert len(ids_before) == 2


@pytest.mark.parametrize("mount_roll_deg", [0, 180])
def test_odometry_keeps_the_id_when_the_robot_rotates_during_a_pause(mount_roll_deg):
    times = np.linspace(0, 7, 141)
    yaws_deg = np.interp(times, [2.5, 4], [0, 120])
    azimuths_deg = 120 - yaws_deg if mount_roll_deg == 0 else yaws_deg - 120
    speech = gate_signal(load_speech(0, 7, RATE), RATE, (0, 2), (4.5, 7))
    audio = add_noise(simulate_plane_wave(speech, CIRCULAR_ARRAY_8, RATE, azimuths_deg), CIRCULAR_ARRAY_8)
    poses = np.column_stack([times, np.zeros((len(times), 2)), yaws_deg])
    assert get_source_ids(run_tracker(audio, robot=api.Robot(poses, (mount_roll_deg, 0, 0)))) == {1}
    assert get_source_ids(run_tracker(audio)) == {1, 2}


def test_tracking_continues_when_odometry_stops():
    audio, _ = simulate_speakers(CIRCULAR_ARRAY_8, [np.linspace(0, 90, 30)], duration_s=6)
    updates = run_tracker(audio, robot=api.Robot([[time, 0, 0, -15 * time] for time in np.arange(0, 2, 0.05)]))
    errors_deg = [
        wrap_angle_deg(source.azimuth_deg - 15 * update.sample / RATE)
        for update in updates[20:]
        for source in update.sources
        if source.active
    ]
    assert np.percentile(np.abs(errors_deg), 90) < 4
    assert get_source_ids(updates) == {1}


def test_more_sources_than_microphones_are_located():
    expected_azimuths_deg = [-150, -80, -10, 60, 130]
    audio, _ = simulate_speakers(CIRCULAR_ARRAY_4, expected_azimuths_deg, duration_s=8)
    sources = api.locate(audio, CIRCULAR_ARRAY_4, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), expected_azimuths_deg) < 3


def test_motor_noise_is_suppressed_by_a_noise_profile_or_an_excluded_sector(tmp_path):
    def simulate_motor(seed):
        envelope = np.where(np.arange(5 * RATE) % 3000 < 600, 3, 1)
        signal = envelope * synthesize_machine_noise(5, RATE, np.random.default_rng(seed))
        return 0.4 * simulate_plane_wave(signal, CIRCULAR_ARRAY_8, RATE, 170, -20)

    audio = add_noise(
        simulate_motor(0) + simulate_plane_wave(load_speech(0, 5, RATE), CIRCULAR_ARRAY_8, RATE, 20), CIRCULAR_ARRAY_8
    )
    profile_path = tmp_path / "noise.json"
    profile_path.write_text(
        api.learn_noise(add_noise(simulate_motor(1), CIRCULAR_ARRAY_8), CIRCULAR_ARRAY_8, rate=RATE).to_json()
    )
    assert len(get_source_ids(run_tracker(audio))) == 2
    for robot in (api.Robot(noise=profile_path), api.Robot(excluded=[api.Sector(150, -150)])):
        updates = run_tracker(audio, robot=robot)
        assert len(get_source_ids(updates)) == 1
        assert compute_correct_fraction(updates, [20], start_s=1) > 0.9


@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_8, CIRCULAR_ARRAY_4], ids=["ring8", "ring4"])
def test_noise_profile_creates_no_false_track_while_the_ego_noise_is_absent(array):
    machine_noise = synthesize_machine_noise(3, RATE, np.random.default_rng(0))
    wheel_noise = add_noise(simulate_plane_wave(machine_noise, array, RATE, 0, -90), array)
    robot = api.Robot(noise=api.learn_noise(wheel_noise, array, rate=RATE))
    diffuse_noise = add_noise(np.zeros((10 * RATE, len(array))), array)
    assert not get_source_ids(run_tracker(diffuse_noise, array, robot=robot))


def test_playback_creates_no_track_but_an_interrupting_speaker_does():
    array = api.load_array("respeaker_usb_v2")
    playback = load_speech(0, 9, RATE)
    speaker = 2 * simulate_plane_wave(gate_signal(load_speech(1, 9, RATE), RATE, (5, 9)), array, RATE, 40)
    microphones = add_noise(simulate_loudspeaker_echo(playback, array) + speaker, array)
    updates = run_tracker(np.column_stack([np.zeros_like(playback), microphones, 0.1 * playback]), array)
    assert not any(get_active_sources(updates, end_s=5))
    assert compute_correct_fraction(updates, [40], 6, start_s=6) > 0.7
    assert any(get_active_sources(run_tracker(microphones, array), end_s=5))
