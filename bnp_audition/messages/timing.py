"""The audio block size and the tracker update period, chosen to keep the online latency under 130 ms."""

from __future__ import annotations

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE

_UPDATE_PERIOD_S = 0.048  # selects every second update of a tracker that produces one every 32 ms
_BLOCK_S = 0.064  # four STFT hops of the separator
_RESAMPLED_BLOCK_S = 0.032  # two hops, because resampling shifts the separator's frames
_MIN_BLOCK_SIZE = 64  # samples


def get_update_period_s(rate: int) -> float:
    """Return the minimum time in seconds between an online tracker's updates, for input at `rate` Hz.

    The separator runs once for each update. At `ONLINE_SAMPLE_RATE`, every second update is enough to meet the latency
    limit. At other rates, resampling uses up that margin, so every update is needed.
    """
    return _UPDATE_PERIOD_S if rate == ONLINE_SAMPLE_RATE else 0.0


def get_block_size(rate: int, block_s: float = 0.0) -> int:
    """Return the number of samples in a block of `block_s` seconds at `rate` Hz.

    A `block_s` of 0 selects the longest block that meets the latency limit, because the overhead of a message exceeds
    the cost of processing its audio.
    """
    default_block_s = _BLOCK_S if rate == ONLINE_SAMPLE_RATE else _RESAMPLED_BLOCK_S
    return max(round((block_s or default_block_s) * rate), _MIN_BLOCK_SIZE)
