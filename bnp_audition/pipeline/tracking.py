"""Runs a tracker, or the training of the MUSIC tracker's model, over a recording."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bnp_audition.arrays.channel_faults import describe_unusable_array
from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.errors import InputError
from bnp_audition.localization.music import MusicSettings, MusicStream
from bnp_audition.pipeline.channel_monitor import MonitoredTracker
from bnp_audition.pipeline.recording_context import PERSISTENT_FAULT_FRACTION, RecordingContext
from bnp_audition.tracking.music.model_file import TrainedModel
from bnp_audition.tracking.music.tracker import train_source_model

_FATAL_FAULT_FRACTION = 0.9  # a causal run fails only if too few microphones work for this fraction of the recording


def run_tracking(context: RecordingContext, write_update: Callable[[TrackerUpdate], object]) -> None:
    """Track the sources in `context` causally, and pass each update to `write_update`."""
    tracker = context.factory.make_tracker(motion=context.motion, playback=context.has_playback)
    for block in context.read_blocks(playback=True):
        for update in tracker.process(block):
            write_update(update)
    for update in tracker.flush():
        write_update(update)
    report_tracker_faults(context, tracker)


def report_tracker_faults(context: RecordingContext, tracker: MonitoredTracker) -> None:
    """Report the channel faults that `tracker` detected in the recording of `context`."""
    faults = tracker.fault_detector.get_persistent_faults(0)
    if describe_unusable_array(faults, tracker.microphone_count):
        faults = tracker.fault_detector.get_persistent_faults(_FATAL_FAULT_FRACTION)
    context.report_faults(faults)


def run_training(context: RecordingContext, settings: MusicSettings) -> TrainedModel:
    """Fit the MUSIC tracker's VB-HMM to the spectra, computed with `settings`, of the recording in `context`."""
    array = context.factory.array
    music = MusicStream(array, context.recording.rate, settings)
    detector, _ = context.detect_faults()
    music.exclude_microphones(context.report_faults(detector.get_persistent_faults(PERSISTENT_FAULT_FRACTION)))
    spectra = np.concatenate([music.process(block) for block in context.read_blocks()])
    hmm = train_source_model(spectra, music.grid.is_circular)
    if hmm is None:
        raise InputError(
            f"No source was detected in {context.recording.name}; record about 20 s of speech near the array."
        )
    return TrainedModel(hmm, len(array), settings)
