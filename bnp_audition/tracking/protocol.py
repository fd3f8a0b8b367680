"""The interface that every tracker implements."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.utils.array_types import Audio


class Tracker(Protocol):
    """A causal tracker whose updates do not depend on the block size of its input."""

    def process(self, block: Audio) -> list[TrackerUpdate]:
        """Return the updates that `block`, of shape (samples, microphones), completes."""

    def flush(self) -> list[TrackerUpdate]:
        """Return the updates that are still pending at the end of the input."""

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """Ignore the microphones whose indices are in `microphones` from now on, and use all others.

        At least two microphones must remain.
        """
