"""The handling of lost audio: the gap policy for received blocks, and the sample clock for captured ones."""

from dataclasses import replace

import numpy as np
import pytest

from bnp_audition.capture.sample_clock import SampleClock
from bnp_audition.messages.conversion import NS_PER_S
from bnp_audition.messages.gap_policy import AudioBlock, GapFiller

RATE = 16_000
BLOCK_SIZE = 512
BLOCK_S = BLOCK_SIZE / RATE


def make_block(index, rate=RATE, channel_count=2, stamp_s=None):
    """Return the block at `index` in a stream. All its samples equal `index + 1`."""
    stamp_ns = round(NS_PER_S * (100 + index * BLOCK_S if stamp_s is None else stamp_s))
    return AudioBlock(stamp_ns, rate, BLOCK_SIZE * index, np.full((BLOCK_SIZE, channel_count), index + 1, np.float32))


def collect_streams(blocks):
    """Pass `blocks` through a `GapFiller`, and return one sample in every `BLOCK_SIZE` of each output stream."""
    gap_filler = GapFiller()
    streams = []
    for received in blocks:
        for block in gap_filler.process(received):
            if block.starts_stream:
                streams.append([])
            streams[-1] += block.audio[::BLOCK_SIZE, 0].tolist()
    return streams


@pytest.mark.parametrize(
    ("block_indices", "expected"),
    [
        ([0, 1, 4], [[1, 2, 0, 0, 5]]),
        ([0, 0, 1, 1, 2], [[1, 2, 3]]),
        ([1, 3, 2, 4], [[2, 0, 4, 5]]),
        ([7, 8, 0, 1, 2, 3], [[8, 9], [1, 2, 3, 4]]),
        ([0, 1, 500, 501], [[1, 2], [501, 502]]),
    ],
    ids=["lost", "duplicate", "late", "restart", "long gap"],
)
def test_gap_filler_returns_contiguous_streams(block_indices, expected):
    assert collect_streams(map(make_block, block_indices)) == expected


@pytest.mark.parametrize(("gap_length", "is_filled"), [(5 * RATE, True), (5 * RATE + 1, False)])
def test_gap_is_filled_up_to_five_seconds_and_skipped_beyond(gap_length, is_filled):
    gap_filler = GapFiller()
    gap_filler.process(make_block(0))
    (block,) = gap_filler.process(replace(make_block(1, stamp_s=105), first_sample=BLOCK_SIZE + gap_length))
    expected = (False, 0, gap_length + BLOCK_SIZE) if is_filled else (True, gap_length, BLOCK_SIZE)
    assert (block.starts_stream, block.skipped_sample_count, len(block.audio)) == expected
    assert block.end == gap_length + 2 * BLOCK_SIZE


def test_gap_filler_counts_lost_audio_dropped_blocks_and_restarts():
    gap_filler = GapFiller()
    for index in [0, 1, 1, 4, 2, 5, 500]:
        gap_filler.process(make_block(index))
    assert gap_filler.lost_s == pytest.approx((2 + 494) * BLOCK_S)
    assert (gap_filler.dropped_block_count, gap_filler.restart_count) == (2, 1)


@pytest.mark.parametrize("change", [{"rate": 48_000}, {"channel_count": 3}, {"stamp_s": 5}])
def test_format_change_or_backward_stamp_starts_new_stream(change):
    assert collect_streams([make_block(0), make_block(1, **change)]) == [[1], [2]]


def test_blocks_with_first_sample_always_zero_are_contiguous():
    assert collect_streams(make_block(0, stamp_s=index * BLOCK_S) for index in range(5)) == [[1] * 5]


@pytest.mark.parametrize("drift", [-2e-4, 2e-4])
def test_sample_clock_follows_drift_despite_jitter(drift):
    clock = SampleClock(RATE)
    rng = np.random.default_rng(0)
    for index in range(20_000):
        start_ns = index * BLOCK_S * (1 + drift) * NS_PER_S
        first_sample = clock.register_block(BLOCK_SIZE, round(start_ns + (BLOCK_S + rng.exponential(0.005)) * NS_PER_S))
        assert first_sample == BLOCK_SIZE * index
        assert index < 50 or abs(clock.get_time_ns(first_sample) - start_ns) < 0.003 * NS_PER_S


@pytest.mark.parametrize("reports_overrun", [True, False])
def test_sample_clock_skips_lost_audio(reports_overrun):
    clock = SampleClock(RATE)
    for index in [*range(20), *range(30, 60)]:
        arrival_ns = round((index + 1) * BLOCK_S * NS_PER_S)
        first_sample = clock.register_block(BLOCK_SIZE, arrival_ns, overrun=reports_overrun and index == 30)
    assert first_sample == 59 * BLOCK_SIZE


def test_sample_clock_skips_whole_blocks_and_keeps_stamps_accurate():
    clock = SampleClock(RATE)
    for index in range(40):
        lost_s = 0.211 if index >= 20 else 0
        start_s = index * BLOCK_S + lost_s
        first_sample = clock.register_block(BLOCK_SIZE, round((start_s + BLOCK_S) * NS_PER_S), overrun=index == 20)
        assert clock.get_time_ns(first_sample) == pytest.approx(start_s * NS_PER_S, abs=0.001 * NS_PER_S)
    assert first_sample == (39 + 7) * BLOCK_SIZE


def test_sample_clock_skips_nothing_for_burst_of_late_blocks():
    clock = SampleClock(RATE)
    # Blocks 11 to 39 all arrive at the time that block 39 is due.
    arrivals_s = [(40 if 10 < index < 40 else index + 1) * BLOCK_S for index in range(60)]
    first_samples = [clock.register_block(BLOCK_SIZE, round(arrival_s * NS_PER_S)) for arrival_s in arrivals_s]
    assert first_samples == list(range(0, 60 * BLOCK_SIZE, BLOCK_SIZE))
