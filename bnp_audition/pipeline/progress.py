"""The progress bar of the calls that read a whole recording."""

from __future__ import annotations

from tqdm import tqdm


class ProgressBar:
    """Shows progress through `sample_count` samples if `enabled`, only on a terminal and only after a second."""

    def __init__(self, sample_count: int, enabled: bool) -> None:
        self._sample_count = sample_count
        self._bar = tqdm(
            total=sample_count,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
            delay=1,
            leave=False,
            disable=None if enabled else True,
        )

    def set_position(self, sample: float) -> None:
        """Move the bar to `sample`. An earlier position than the current one starts a new pass."""
        if sample < self._bar.n:
            self._bar.reset()
        self._bar.update(min(sample, self._sample_count) - self._bar.n)

    def close(self) -> None:
        """Remove the bar from the terminal."""
        self._bar.close()
