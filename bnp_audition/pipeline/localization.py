"""Runs a localization method over a recording."""

from __future__ import annotations

import numpy as np

from bnp_audition.datatypes import Direction, LocatedSource, Locations, is_in_any_sector
from bnp_audition.localization.music import MusicStream
from bnp_audition.localization.music_histogram import find_persistent_peaks
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.motion.level_frame import LevelFrame
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.pipeline.separation import run_separation
from bnp_audition.pipeline.source_detection import (
    classify_stereo_frames,
    find_anechoic_pair_directions,
    find_stereo_directions,
    find_trajectories,
)
from bnp_audition.separation.energy import SourceEnergies
from bnp_audition.settings import LocateMethod
from bnp_audition.tracking.music.tracker import train_source_model


def run_localization(context: RecordingContext, method: LocateMethod) -> Locations:
    """Locate the sources in `context` by `method`. For `hdp`, the context must be configured for that separator."""
    if method == "hdp":
        sources = [_make_located_source(direction) for direction in _locate_by_separation(context)]
    else:
        context.exclude_faulty_microphones()
        sources = [_make_located_source(direction) for direction in _locate_directly(context, method)]
    if method == "auto" and not sources:
        sources = [_make_located_source(t.mean_direction, t.is_moving) for t in find_trajectories(context)]
    excluded_sectors = context.config.robot.excluded
    level_frame = LevelFrame(context.factory.array, RobotMotion(context.config.robot.mount_rpy_deg).up_axis)
    return Locations(
        tuple(source for source in sources if not is_in_any_sector(excluded_sectors, source.azimuth_deg)),
        context.factory.array.mirror_ambiguous or level_frame.array.mirror_ambiguous,
    )


def _make_located_source(direction: Direction, is_moving: bool = False) -> LocatedSource:
    return LocatedSource(direction.azimuth_deg, direction.elevation_deg, is_moving)


def _locate_directly(context: RecordingContext, method: LocateMethod) -> list[Direction]:
    """Return the directions that `method` finds without tracking. For `auto`, that needs an anechoic pair."""
    match method:
        case "auto":
            return find_anechoic_pair_directions(context)
        case "music":
            return _locate_by_music(context)
        case "pca":
            pair, _, sines = classify_stereo_frames(context)
            return [pair.convert_sine_to_direction(sine) for sine in sines]
        case _:
            return find_stereo_directions(context, method)


def _locate_by_music(context: RecordingContext) -> list[Direction]:
    music = MusicStream(context.factory.array, context.recording.rate)
    spectra = np.concatenate([music.process(block) for block in context.read_blocks()])
    source_count, threshold_db = context.config.max_source_count, -np.inf
    if source_count is None:
        model = train_source_model(spectra, music.grid.is_circular)
        threshold_db = model.mean_db[1] if model else np.inf
    return find_persistent_peaks(
        spectra,
        music.grid,
        max_peaks_per_spectrum=music.max_sources,
        threshold_db=threshold_db,
        source_count=source_count,
    )


def _locate_by_separation(context: RecordingContext) -> list[Direction]:
    energies = SourceEnergies()
    run_separation(context, lambda chunks, _: energies.add_chunks(chunks))
    return [source.direction for source in energies.rank_sources()[: context.config.max_source_count]]
