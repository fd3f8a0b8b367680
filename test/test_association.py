"""Tests of data association and track management against known answers."""

import itertools

import numpy as np
import pytest

from bnp_audition.datatypes import TrackedSource
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.tracking.association import TENTATIVE_ID, TrackAssociator, assign_detections


def make_associator(confirmation_s=0.0, timeout_s=10.0):
    return TrackAssociator(itertools.count(1), interval_s=0.1, confirmation_s=confirmation_s, timeout_s=timeout_s)


def update_tracks(associator, *azimuths_deg):
    """Run one update with detections at `azimuths_deg`, and return the azimuth of each confirmed source by id."""
    sources = associator.update_tracks([TrackedSource(TENTATIVE_ID, azimuth, 0.0, 1.0) for azimuth in azimuths_deg])
    return {source.id: source.azimuth_deg for source in sources}


def test_assignment_minimizes_total_distance_where_greedy_assignment_does_not():
    # Greedy assignment takes the pair at 1°, which leaves the pair at 10°.
    assert assign_detections(np.array([[1.0, 3], [2, 10]]), np.full(2, 15.0)) == [(1, 0), (0, 1)]


def test_two_sources_that_move_together_keep_their_ids():
    associator = make_associator()
    assert update_tracks(associator, 0, 12) == {1: 0, 2: 12}
    # Greedy assignment gives 7° to track 2, and 20° is outside the gate of track 1.
    assert update_tracks(associator, 7, 20) == {1: 7, 2: 20}


def test_pair_outside_the_gate_does_not_displace_a_pair_inside():
    # Without gating, the diagonal has the lower total distance.
    assert assign_detections(np.array([[16.0, 90], [2, 20]]), np.full(2, 15.0)) == [(1, 0)]


def test_close_pair_is_not_broken_up_for_two_distant_pairs():
    assert assign_detections(np.array([[1.0, 14], [29, 44]]), np.array([15.0, 35])) == [(0, 0)]


@pytest.mark.parametrize("azimuths_deg", [(6, 14), (14, 6)])
def test_tie_in_total_distance_keeps_the_closest_pair(azimuths_deg):
    associator = make_associator()
    update_tracks(associator, 0, 5)
    assert update_tracks(associator, *azimuths_deg) == {1: 14, 2: 6}


def test_distance_wraps_at_180_degrees():
    associator = make_associator()
    update_tracks(associator, 176)
    assert update_tracks(associator, -177) == {1: -177}


@pytest.mark.parametrize("missed_updates", [0, 9, 50])
@pytest.mark.parametrize(("azimuth_deg", "keeps_id"), [(15, True), (17, False), (-24, False)])
def test_gate_of_a_stationary_source_does_not_widen_during_a_pause(missed_updates, azimuth_deg, keeps_id):
    associator = make_associator()
    for _ in range(20):
        update_tracks(associator, 0)
    for _ in range(missed_updates):
        update_tracks(associator)
    assert update_tracks(associator, azimuth_deg) == ({1: azimuth_deg} if keeps_id else {1: 0, 2: azimuth_deg})


@pytest.mark.parametrize(("azimuth_deg", "keeps_id"), [(0, True), (20, True), (45, True), (-35, False), (90, False)])
def test_moving_source_is_expected_along_its_path(azimuth_deg, keeps_id):
    associator = make_associator()
    for walking_azimuth_deg in np.linspace(-60, 0, 31):  # 20°/s
        update_tracks(associator, walking_azimuth_deg)
    for _ in range(20):
        update_tracks(associator)
    assert update_tracks(associator, azimuth_deg) == ({1: azimuth_deg} if keeps_id else {1: 0, 2: azimuth_deg})


def test_stationary_source_on_the_path_of_a_moving_one_keeps_its_id():
    associator = make_associator()
    for walking_azimuth_deg in np.linspace(-60, 0, 31):
        update_tracks(associator, walking_azimuth_deg, 25)
    for _ in range(20):
        update_tracks(associator)
    assert update_tracks(associator, 27) == {1: 0, 2: 27}


def test_tracks_are_compensated_for_the_rotation_of_the_robot():
    motion = RobotMotion.from_poses(np.array([[0, 0, 0, 0], [0.5, 0, 0, 0], [1.5, 0, 0, 90], [3, 0, 0, 90]]))
    associator = TrackAssociator(itertools.count(1), interval_s=0.1, confirmation_s=0, timeout_s=10, motion=motion)
    update_tracks(associator, 10, 100)
    for _ in range(20):
        update_tracks(associator)
    assert update_tracks(associator, 11) == pytest.approx({1: -80, 2: 11})


def test_confirmation_requires_consecutive_detections():
    associator = make_associator(confirmation_s=0.3)
    detections = [[40], [40], [], [40], [40], [40]]
    assert [update_tracks(associator, *azimuths) for azimuths in detections] == [{}, {}, {}, {}, {}, {1: 40}]


def test_undetected_track_becomes_inactive_after_the_hangover_and_is_deleted_after_the_timeout():
    associator = make_associator(timeout_s=0.45)
    update_tracks(associator, 40)
    activity = [[source.active for source in associator.update_tracks([])] for _ in range(5)]
    assert activity == [[True], [True], [False], [False], []]
