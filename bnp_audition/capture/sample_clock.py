"""Timestamps for captured audio, estimated from the sample count and the arrival times of blocks."""

from __future__ import annotations

import math

from bnp_audition.messages.conversion import NS_PER_S

_MAX_CLOCK_DRIFT = 5e-4  # relative frequency error of the device's converter: 500 ppm
_JITTER_TOLERANCE_BLOCKS = 0.1  # delay, as a fraction of a block, that does not count as a further lost block
_LATE_THRESHOLD_NS = NS_PER_S // 10  # a block with more delay than this is late
_LATE_TIMEOUT_NS = NS_PER_S // 2  # audio is considered lost when all blocks have been late for this long


class SampleClock:
    """Maps sample indices at `rate` Hz to times on the monotonic clock, and detects lost audio.

    A block can arrive late but never early, so the time of sample 0 is estimated as the minimum that the arrival times
    imply. The estimate may increase by `_MAX_CLOCK_DRIFT`, so that it follows a slow converter.

    Attributes:
        rate: Nominal sample rate in Hz.
        next_sample: Index of the first sample of the next block, counting lost audio.
    """

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self.next_sample = 0
        self._origin_ns: float | None = None  # estimated time of sample 0
        self._late_arrivals: list[tuple[int, float]] = []  # arrival time and delay, in ns, of consecutive late blocks

    def register_block(self, block_size: int, arrival_ns: int, overrun: bool = False) -> int:
        """Account for a block that has just arrived, and return the index of its first sample.

        The index skips lost audio, which an overrun or persistently late blocks indicate. It skips a whole number of
        blocks; otherwise every later tracker update would end inside a block and wait for the next one.

        Args:
            block_size: Number of samples in the block.
            arrival_ns: Arrival time on the monotonic clock, in nanoseconds.
            overrun: Whether audio is known to be lost before this block.
        """
        implied_origin_ns = arrival_ns - (self.next_sample + block_size) * NS_PER_S / self.rate
        if self._origin_ns is None:
            self._origin_ns = implied_origin_ns
        else:
            max_drift_ns = _MAX_CLOCK_DRIFT * block_size * NS_PER_S / self.rate
            self._origin_ns = min(self._origin_ns + max_drift_ns, implied_origin_ns)

        delay_ns = implied_origin_ns - self._origin_ns
        if delay_ns > _LATE_THRESHOLD_NS:
            self._late_arrivals.append((arrival_ns, delay_ns))
        else:
            self._late_arrivals.clear()

        if overrun or (self._late_arrivals and arrival_ns - self._late_arrivals[0][0] > _LATE_TIMEOUT_NS):
            lost_ns = delay_ns if overrun else min(late_delay_ns for _, late_delay_ns in self._late_arrivals)
            lost_block_count = math.ceil(lost_ns * self.rate / NS_PER_S / block_size - _JITTER_TOLERANCE_BLOCKS)
            lost_sample_count = block_size * max(lost_block_count, 1)
            self.next_sample += lost_sample_count
            self._origin_ns = min(self._origin_ns, implied_origin_ns - lost_sample_count * NS_PER_S / self.rate)
            self._late_arrivals.clear()

        first_sample = self.next_sample
        self.next_sample += block_size
        return first_sample

    def get_time_ns(self, sample: int) -> int:
        """Return the time of the sample index `sample` on the monotonic clock, in nanoseconds."""
        return round((self._origin_ns or 0) + sample * NS_PER_S / self.rate)
