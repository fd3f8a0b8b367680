"""Utterance segmentation: known answers, and a comparison with a non-causal reference."""

import itertools

import numpy as np
import pytest

from bnp_audition.voice_activity.segmenter import UtteranceInterval, UtteranceSegmenter


def segment_pattern(pattern, timeout):
    """Return (first active, last active, end) times for one source; `#` is active, `.` inactive, ` ` not tracked."""
    segmenter = UtteranceSegmenter(timeout)
    ended = []
    for time, symbol in enumerate(pattern):
        activity = {} if symbol == " " else {1: symbol == "#"}
        ended += [(utterance, time) for utterance in segmenter.process(time, activity)]
    ended += [(utterance, len(pattern)) for utterance in segmenter.flush()]
    return [(utterance.first_active_time, utterance.last_active_time, time) for utterance, time in ended]


@pytest.mark.parametrize(
    ("pattern", "timeout", "expected"),
    [
        pytest.param(".....", 2, [], id="never active"),
        pytest.param(".##.....", 2, [(1, 2, 5)], id="ends after the timeout"),
        pytest.param("#..#", 2, [(0, 3, 4)], id="pause as long as the timeout"),
        pytest.param("#...#", 2, [(0, 0, 3), (4, 4, 5)], id="pause longer than the timeout"),
        pytest.param("## #", 9, [(0, 1, 2), (3, 3, 4)], id="track ends before the timeout"),
        pytest.param("###.#", 0, [(0, 2, 3), (4, 4, 5)], id="zero timeout"),
    ],
)
def test_segmenter_returns_known_utterances(pattern, timeout, expected):
    assert segment_pattern(pattern, timeout) == expected


def test_source_active_in_successive_updates_does_not_time_out():
    segmenter = UtteranceSegmenter(timeout=1)
    assert segmenter.process(0, {1: True}) == segmenter.process(100, {1: True}) == []
    assert segmenter.flush() == [UtteranceInterval(1, 0, 100)]


def test_flush_ends_utterances_in_start_order_and_resets_the_segmenter():
    segmenter = UtteranceSegmenter(timeout=5)
    segmenter.process(0, {7: True})
    segmenter.process(1, {3: True, 7: True})
    assert segmenter.flush() == [UtteranceInterval(7, 0, 1), UtteranceInterval(3, 1, 1)]
    assert segmenter.flush() == []
    segmenter.process(2, {7: True})
    assert segmenter.flush() == [UtteranceInterval(7, 2, 2)]


def test_set_timeout_applies_to_an_open_utterance():
    segmenter = UtteranceSegmenter(timeout=10)
    segmenter.process(0, {1: True})
    assert segmenter.process(3, {1: False}) == []
    segmenter.set_timeout(2)
    assert segmenter.process(4, {1: False}) == [UtteranceInterval(1, 0, 0)]


def test_padded_interval_excludes_its_start_and_includes_its_end():
    segmenter = UtteranceSegmenter(timeout=5, padding_before=2, padding_after=3)
    segmenter.process(10, {1: True})
    segmenter.process(12, {1: True})
    (utterance,) = segmenter.flush()
    assert np.flatnonzero(utterance.contains(np.arange(20))).tolist() == [9, 10, 11, 12, 13, 14, 15]


@pytest.mark.parametrize("seed", range(10))
def test_segmenter_matches_non_causal_reference_on_random_activity(seed):
    rng = np.random.default_rng(seed)
    update_count, source_count = 300, 3
    timeout = rng.uniform(0, 6)
    times = np.cumsum(rng.uniform(0.1, 2, update_count))
    is_tracked = rng.random((update_count, source_count)) < 0.95
    is_active = is_tracked & (rng.random((update_count, source_count)) < 0.3)

    # An utterance ends between two successive activities if the track ends or the timeout expires in between.
    expected = set()
    for source_id in range(source_count):
        active_indices = np.flatnonzero(is_active[:, source_id])
        first = active_indices[0]
        for last, following in itertools.pairwise([*active_indices, update_count]):
            pause = range(last + 1, following)
            end_indices = [i for i in pause if not is_tracked[i, source_id] or times[i] - times[last] > timeout]
            if end_indices or following == update_count:
                end_index = min(end_indices, default=update_count)
                expected.add((UtteranceInterval(source_id, times[first], times[last]), end_index))
                first = following

    segmenter = UtteranceSegmenter(timeout)
    actual = []
    for index, time in enumerate(times):
        activity = {source_id: is_active[index, source_id] for source_id in np.flatnonzero(is_tracked[index])}
        actual += [(utterance, index) for utterance in segmenter.process(time, activity)]
    actual += [(utterance, update_count) for utterance in segmenter.flush()]
    assert len(actual) == len(expected) > 20
    assert set(actual) == expected
