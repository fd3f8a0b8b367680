"""The first pass of offline localization and separation: finds the sources of a whole recording."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np

from bnp_audition.datatypes import Direction, is_in_any_sector
from bnp_audition.dsp.buffers import WindowBuffer
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.localization.stereo.estimators import ESTIMATORS
from bnp_audition.localization.stereo.geometry import FRAME_S, SINE_GRID, StereoPair
from bnp_audition.localization.stereo.pca import ClassifiedFrames, compute_frame_features
from bnp_audition.localization.stereo.peak_picking import check_peak_significance, find_stereo_peaks, is_anechoic
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.tracking.tracklets import collect_trajectories
from bnp_audition.tracking.trajectories import Trajectory
from bnp_audition.utils.array_types import Spectra

_STEREO_WINDOW_S = 10.0
_TESTED_PEAK_COUNT = 4  # a window counts if one of this many of its highest peaks is significant


def find_trajectories(context: RecordingContext) -> list[Trajectory]:
    """Return the trajectories that the default tracker finds in `context`, strongest first.

    A warning names each track that is discarded, unless the configured source count is the reason.
    """
    tracker = context.factory.make_unmonitored_tracker(motion=context.motion, playback=context.has_playback)
    trajectories, discarded = collect_trajectories(
        (update for block in context.read_blocks(playback=True) for update in tracker.process(block)),
        context.recording.rate,
        partial(is_in_any_sector, context.config.robot.excluded),
        context.motion,
    )
    source_count = context.config.max_source_count
    if source_count is not None:
        return (trajectories + discarded)[:source_count]
    for trajectory in discarded:
        logging.getLogger(__name__).warning(
            "%s: The track at azimuth %.0f° from %.1f s is omitted, because it appears to be a reflection of a "
            "stronger source; to keep it, set the number of sources to %d.",
            context.recording.name,
            trajectory.mean_direction.azimuth_deg,
            trajectory.times_s[0],
            len(trajectories) + len(discarded),
        )
    return trajectories


def find_anechoic_pair_directions(context: RecordingContext) -> list[Direction]:
    """Return the sources' directions if `context` is a stationary pair in a nearly anechoic room, and else none.

    There, an estimator that uses every time-frequency bin is more accurate than the onset tracker.
    """
    if len(context.factory.array) != 2 or context.motion is not None:
        return []
    return find_stereo_directions(context, "coherent", require_anechoic=True)


def find_stereo_directions(
    context: RecordingContext, method: str, *, require_anechoic: bool = False
) -> list[Direction]:
    """Return the sources' directions, strongest first.

    Args:
        context: A recording of two microphones.
        method: A key of `ESTIMATORS`.
        require_anechoic: Whether to return no direction if any window with a source is reverberant.
    """
    estimator = ESTIMATORS[method]
    framing = Framing.from_seconds(context.recording.rate, estimator.frame_s, estimator.hop_s)
    pair = StereoPair(context.factory.array, framing)
    summed_spectrum = np.zeros(len(SINE_GRID))
    for window in _read_stereo_windows(context, framing):
        spectrum = estimator.compute_spectrum(window, pair)
        sines = [sine for sine, _ in find_stereo_peaks(spectrum, estimator.min_prominence)]
        if any(check_peak_significance(window, pair, sines[:_TESTED_PEAK_COUNT])):
            if require_anechoic and not is_anechoic(window, pair, spectrum, sines):
                return []
            summed_spectrum += spectrum
    peaks = find_stereo_peaks(summed_spectrum, estimator.min_prominence, context.config.max_source_count)
    return [pair.convert_sine_to_direction(sine) for sine, _ in peaks]


def classify_stereo_frames(context: RecordingContext) -> tuple[StereoPair, ClassifiedFrames, list[float]]:
    """Run Ding's PCA method on `context`. Return the pair, the frames' classes, and the sine of each source's angle."""
    framing = Framing.from_seconds(context.recording.rate, FRAME_S, FRAME_S / 2)
    pair = StereoPair(context.factory.array, framing)
    features = [compute_frame_features(window, pair) for window in _read_stereo_windows(context, framing)]
    frames = ClassifiedFrames.from_features(np.concatenate(features))
    return pair, frames, frames.estimate_source_sines(context.config.max_source_count)


def _read_stereo_windows(context: RecordingContext, framing: Framing) -> Iterator[Spectra]:
    stft = StreamingStft(framing, 2)
    windows = WindowBuffer(round(_STEREO_WINDOW_S * framing.rate / framing.hop_length))
    for block in context.read_blocks():
        yield from windows.process(stft.process(block))
    yield from windows.flush(stft.flush())
