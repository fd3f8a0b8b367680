"""Offline association of tracklets, on tracker updates with known answers."""

import numpy as np
import pytest

from bnp_audition.datatypes import TrackedSource, TrackerUpdate
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.tracking.tracklets import collect_trajectories
from bnp_audition.utils.angles import wrap_angle_deg

RATE = 1000
INTERVAL_S = 0.032


def make_updates(*tracks):
    """Return the updates for `tracks`, each (id, times in seconds, azimuths in degrees at those times, level in dB)."""
    rng = np.random.default_rng(0)
    sources_by_index = {}
    for source_id, times_s, azimuths_deg, level_db in tracks:
        for index in range(round(times_s[0] / INTERVAL_S), round(times_s[-1] / INTERVAL_S)):
            azimuth_deg = np.interp(index * INTERVAL_S, times_s, np.broadcast_to(azimuths_deg, len(times_s)))
            azimuth_deg = float(wrap_angle_deg(azimuth_deg + rng.normal()))
            source = TrackedSource(source_id, azimuth_deg, 0.0, 1.0, azimuth_std_deg=1.5, level_db=level_db)
            sources_by_index.setdefault(index, []).append(source)
    return [
        TrackerUpdate(round((index + 1) * INTERVAL_S * RATE), tuple(sources_by_index.get(index, ())))
        for index in range(max(sources_by_index) + 1)
    ]


def collect_sources(*tracks, motion=None):
    return collect_trajectories(make_updates(*tracks), RATE, lambda _: False, motion)[0]


def get_mean_azimuths_deg(trajectories):
    return [trajectory.mean_direction.azimuth_deg for trajectory in trajectories]


def test_twelve_positions_over_twenty_minutes_are_twelve_sources():
    rng = np.random.default_rng(1)
    expected_deg = np.arange(-150, 181, 30)
    tracks = [
        (index + 1, (3 * index, 3 * index + 1.5), rng.choice(expected_deg) + rng.normal(0, 2), -30)
        for index in range(400)
    ]
    trajectories = collect_sources(*tracks)
    errors_deg = abs(wrap_angle_deg(np.subtract.outer(expected_deg, get_mean_azimuths_deg(trajectories))))
    assert len(trajectories) == 12
    assert errors_deg.min(axis=1).max() < 1.5
    assert not any(trajectory.is_moving for trajectory in trajectories)


def test_id_that_passes_between_neighbors_is_split_into_sources_with_distinct_ids():
    trajectories = collect_sources(*[(1, (4 * i, 4 * i + 3.5), 20 * (i % 2), -30 - i % 2) for i in range(4)])
    assert get_mean_azimuths_deg(trajectories) == pytest.approx([0, 20], abs=0.5)
    assert {trajectory.id for trajectory in trajectories} == {1, 2}


def test_simultaneous_sources_12_degrees_apart_are_not_merged():
    trajectories = collect_sources((1, (0, 8), 0, -30), (2, (1, 8), 12, -32))
    assert get_mean_azimuths_deg(trajectories) == pytest.approx([0, 12], abs=0.5)


@pytest.mark.parametrize("restart_s", [4.5, 8], ids=["simultaneous", "later"])
def test_track_that_starts_where_a_drifting_one_began_is_the_same_source(restart_s):
    trajectories = collect_sources((1, (0, 4, 4.5, 6), (40, 40, 62, 70), -30), (2, (restart_s, 20), 41.5, -30))
    assert [np.median(trajectory.azimuths_deg) for trajectory in trajectories] == pytest.approx([41.5], abs=1)


def test_walking_speaker_who_resumes_further_along_is_one_moving_source():
    (trajectory,) = collect_sources((1, (0, 4), (150, 210), -30), (2, (6.5, 10), (247, 300), -30))
    assert trajectory.is_moving


def test_stationary_speaker_at_the_mean_direction_of_a_walking_one_is_another_source():
    trajectories = collect_sources((1, (0, 8), (0, 120), -30), (2, (9, 12), 60, -30))
    assert [trajectory.is_moving for trajectory in trajectories] == [True, False]


def test_sources_are_associated_in_the_odometry_frame():
    motion = RobotMotion.from_poses(np.array([[0, 0, 0, 0], [3, 0, 0, 0], [5, 0, 0, 90], [13, 0, 0, 90]]))
    tracks = (1, (0, 3), 20, -30), (2, (6, 9), -70, -30), (3, (10, 13), 20, -40)
    spans_s = [np.ptp(trajectory.times_s) for trajectory in collect_sources(*tracks, motion=motion)]
    assert spans_s == pytest.approx([9, 3], abs=0.1)


def test_stationary_source_that_the_robot_drives_past_is_not_moving():
    times_s = np.linspace(0, 10, 101)
    motion = RobotMotion.from_poses(np.column_stack([times_s, 0.3 * times_s, 0 * times_s, 0 * times_s]))
    track = (1, times_s, np.degrees(np.arctan2(1.2, 1.5 - 0.3 * times_s)), -30)
    assert not collect_sources(track, motion=motion)[0].is_moving
    assert collect_sources(track)[0].is_moving


def test_weak_source_does_not_outrank_a_strong_one_by_lasting_longer():
    trajectories = collect_sources((1, (0, 100), -90, -42), (2, (10, 12), 30, -30))
    assert get_mean_azimuths_deg(trajectories) == pytest.approx([30, -90], abs=0.5)
