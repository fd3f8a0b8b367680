"""Creates and runs the dereverberator. It is apart from `StageFactory`, since it needs no array and no Numba."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from bnp_audition.arrays.geometry import validate_sample_rate
from bnp_audition.dereverberation.offline_wpe import OfflineWpe
from bnp_audition.dereverberation.online_wpe import OnlineWpe, OnlineWpeSettings
from bnp_audition.dsp.stft import SpectralFilter
from bnp_audition.errors import InputError
from bnp_audition.pipeline.progress import ProgressBar
from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Audio

_MAX_CHANNEL_COUNT = 32
_MAX_ORDER = 64
_MAX_TAP_COUNT = 512  # the order times the number of channels


def make_online_dereverberator(rate: int, channel_count: int, settings: OnlineWpeSettings) -> OnlineWpe:
    """Return the causal dereverberator with `settings`, for `channel_count` channels at `rate` Hz."""
    validate_sample_rate(rate)
    _validate_filter_size(channel_count, settings.order or None)
    return OnlineWpe(rate, channel_count, settings=settings)


def run_dereverberation(
    recording: Recording, write_block: Callable[[Audio], object], *, online: bool, order: int | None, progress: bool
) -> None:
    """Dereverberate every channel of a recording.

    Args:
        recording: The input.
        write_block: Takes each block of the output, of shape (samples, channels).
        online: Whether to run the causal dereverberator of the node.
        order: The length of the prediction filter in frames, or None to select it automatically.
        progress: Whether to show a progress bar on a terminal.
    """
    rate, channel_count = recording.rate, recording.channel_count
    _validate_filter_size(channel_count, order)
    with closing(ProgressBar(recording.sample_count, progress)) as progress_bar:
        dereverberator: SpectralFilter
        if online:
            dereverberator = make_online_dereverberator(rate, channel_count, OnlineWpeSettings(order=order or 0))
        else:
            dereverberator = OfflineWpe(rate, channel_count, order=order, on_progress=progress_bar.set_position)
        for index, block in enumerate(recording.read_validated_blocks(rate)):
            if online:
                progress_bar.set_position(index * rate)
            write_block(dereverberator.process(block))
        write_block(dereverberator.flush())


def _validate_filter_size(channel_count: int, order: int | None) -> None:
    if channel_count > _MAX_CHANNEL_COUNT:
        raise InputError(
            f"The audio has {channel_count} channels; dereverberate at most {_MAX_CHANNEL_COUNT} together."
        )
    max_order = min(_MAX_ORDER, _MAX_TAP_COUNT // channel_count)
    if order is not None and not 1 <= order <= max_order:
        raise InputError(
            f"Expected an order from 1 to {max_order} for {channel_count} channels, got {order}; omit it to infer it."
        )
