"""Runs a separation method over a recording."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk, Sector, is_in_any_sector
from bnp_audition.pipeline.chains import Separator, TrackingSeparator
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.pipeline.source_detection import (
    classify_stereo_frames,
    find_anechoic_pair_directions,
    find_trajectories,
)
from bnp_audition.pipeline.tracking import report_tracker_faults
from bnp_audition.separation.harmonic import HarmonicSeparator
from bnp_audition.tracking.trajectories import Trajectory
from bnp_audition.utils.array_types import Array, Audio

_AZIMUTH_INTERVAL_S = 0.05

type ChunkWriter = Callable[[list[AudioChunk], int], object]
"""Takes chunks at the rate of `get_chunk_rate`, and the number of input samples that have been read."""


@dataclass(frozen=True, eq=False)
class SeparationSummary:
    """What a report needs beside the audio.

    Attributes:
        sample_count: The exact length of the recording.
        azimuth_points: An array of shape (points, 3) with the columns time (s), source id and azimuth (degrees).
    """

    sample_count: int
    azimuth_points: Array


def get_chunk_rate(context: RecordingContext) -> int:
    """Return the sample rate in Hz of the chunks that `run_separation` produces for `context`."""
    return ONLINE_SAMPLE_RATE if context.config.separation.online else context.recording.rate


def run_separation(context: RecordingContext, write_chunks: ChunkWriter) -> SeparationSummary:
    """Separate the recording in `context` by its configured method, and pass the audio to `write_chunks`."""
    chunk_rate = get_chunk_rate(context)
    if context.config.separation.online:
        tracker = context.factory.make_tracker(motion=context.motion, playback=context.has_playback)
        separator = TrackingSeparator(tracker, context.factory.make_online_separator())
        summary = _run_separator(separator, context.read_blocks(playback=True), chunk_rate, write_chunks)
        report_tracker_faults(context, tracker)
        return summary

    sample_count = context.exclude_faulty_microphones()
    if context.config.separation.method == "auto":
        return _run_offline_beamformer(context, sample_count, write_chunks)
    excluded_sectors = context.config.robot.excluded
    if context.config.separation.method == "pca":
        harmonic_separator = HarmonicSeparator(*classify_stereo_frames(context))
        return _run_separator(harmonic_separator, context.read_blocks(), chunk_rate, write_chunks, excluded_sectors)
    sampler = context.factory.make_offline_sampler(context.progress_bar.set_position)
    return _run_separator(sampler, context.read_blocks(show_progress=False), chunk_rate, write_chunks, excluded_sectors)


def _run_offline_beamformer(
    context: RecordingContext, sample_count: int, write_chunks: ChunkWriter
) -> SeparationSummary:
    rate, excluded_sectors = context.recording.rate, context.config.robot.excluded
    if directions := find_anechoic_pair_directions(context):
        directions = [d for d in directions if not is_in_any_sector(excluded_sectors, d.azimuth_deg)]
        trajectories = [
            Trajectory.from_direction(source_id, direction, sample_count / rate)
            for source_id, direction in enumerate(directions, 1)
        ]
    else:
        trajectories = find_trajectories(context)
    if trajectories:
        beamformer = context.factory.make_offline_beamformer(trajectories, context.progress_bar.set_position)
        _run_separator(beamformer, context.read_blocks(show_progress=False), rate, write_chunks)
    points = [np.column_stack(np.broadcast_arrays(t.times_s, t.id, t.observations[:, 1])) for t in trajectories]
    return SeparationSummary(sample_count, np.vstack([np.zeros((0, 3)), *points]))


def _run_separator(
    separator: Separator,
    blocks: Iterator[Audio],
    chunk_rate: int,
    write_chunks: ChunkWriter,
    excluded_sectors: Sequence[Sector] = (),
) -> SeparationSummary:
    azimuth_points = array("d")
    interval = round(_AZIMUTH_INTERVAL_S * chunk_rate)

    def write_output(chunks: list[AudioChunk], sample_count: int) -> None:
        chunks = [chunk for chunk in chunks if not is_in_any_sector(excluded_sectors, chunk.source.azimuth_deg)]
        for chunk in chunks:
            first_point = chunk.first_sample + -chunk.first_sample % interval
            for sample in range(first_point, chunk.first_sample + len(chunk.samples), interval):
                azimuth_points.extend((sample / chunk_rate, chunk.source.id, chunk.source.azimuth_deg))
        write_chunks(chunks, sample_count)

    sample_count = 0
    for block in blocks:
        sample_count += len(block)
        write_output(separator.process(block), sample_count)
    write_output(separator.flush(), sample_count)
    return SeparationSummary(sample_count, np.reshape(azimuth_points, (-1, 3)))
