"""Utterance segmentation: grouping each source's activity over time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from bnp_audition.utils.array_types import Array


@dataclass(frozen=True)
class UtteranceInterval:
    """The extent of one utterance, in the time unit of the segmenter that returned it."""

    source_id: int
    first_active_time: float
    last_active_time: float
    padding_before: float = 0.0
    padding_after: float = 0.0

    def contains(self, times: Array) -> Array:
        """Return whether each of `times` lies in the padded interval, which excludes its start and includes its end."""
        has_started = times + self.padding_before > self.first_active_time
        return has_started & (times - self.padding_after <= self.last_active_time)


class UtteranceSegmenter:
    """A causal stage that groups each source's activity into utterances.

    An utterance starts at the first update in which its source is active. It ends at the first update in which the
    source is no longer tracked, or is inactive and was last active more than `timeout` earlier. A source that is active
    in two successive updates counts as active between them, however far apart they are.

    Times and durations share one unit, which the caller chooses: seconds, or STFT frames for exact arithmetic.

    Args:
        timeout: The longest inactivity that does not end an utterance.
        padding_before: How far a returned interval extends before the first activity.
        padding_after: How far a returned interval extends after the last activity. A source's intervals that are
            separated by a timeout do not overlap if the two paddings sum to at most `timeout`.
    """

    def __init__(self, timeout: float, *, padding_before: float = 0.0, padding_after: float = 0.0) -> None:
        self._timeout = timeout
        self._padding_before = padding_before
        self._padding_after = padding_after
        # Both map the source id of each open utterance to a time, in the order in which the utterances started.
        self._first_active_times: dict[int, float] = {}
        self._last_active_times: dict[int, float] = {}

    def set_timeout(self, timeout: float) -> None:
        """Use `timeout` from the next update on, also for the utterances that are open."""
        self._timeout = timeout

    def process(self, time: float, activity: Mapping[int, bool]) -> list[UtteranceInterval]:
        """Apply one update, and return the utterances that it ends, in the order in which they started.

        `time` must not decrease between calls. `activity` maps the id of each tracked source to whether it is active at
        `time`; the track of a source that is missing has ended.
        """
        for source_id, is_active in activity.items():
            if is_active:
                self._first_active_times.setdefault(source_id, time)
                self._last_active_times[source_id] = time
        return [
            self._end_utterance(source_id)
            for source_id, last_active_time in list(self._last_active_times.items())
            if source_id not in activity or time - last_active_time > self._timeout
        ]

    def flush(self) -> list[UtteranceInterval]:
        """End and return all open utterances, in the order in which they started. The segmenter remains usable."""
        return [self._end_utterance(source_id) for source_id in list(self._last_active_times)]

    def _end_utterance(self, source_id: int) -> UtteranceInterval:
        return UtteranceInterval(
            source_id,
            self._first_active_times.pop(source_id),
            self._last_active_times.pop(source_id),
            self._padding_before,
            self._padding_after,
        )
