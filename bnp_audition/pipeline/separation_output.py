"""The two destinations of a separation: memory for the API, and a directory for the command."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk, Direction, SeparatedSource, Separation
from bnp_audition.pipeline.recording_context import RecordingContext
from bnp_audition.pipeline.separation import SeparationSummary, get_chunk_rate, run_separation
from bnp_audition.separation.energy import SourceEnergies
from bnp_audition.visualization.html_report import ReportSource, render_report
from bnp_audition.writers.atomic import create_wav
from bnp_audition.writers.source_directory import REPORT_FILE_NAME, write_manifest, write_source_directory
from bnp_audition.writers.timeline import ChunkResampler, MemorySink, TimelineWriter
from bnp_audition.writers.utterances import UtteranceWriter, read_utterance_index


class _WrittenSource(NamedTuple):
    id: int
    direction: Direction
    files: list[tuple[str, float]]
    """The name of each WAV file, and its start time in seconds."""
    first_active_s: float


def separate_to_memory(context: RecordingContext) -> Separation:
    """Separate the recording in `context`, and return each source's signal on the recording's timeline."""
    writer = TimelineWriter(get_chunk_rate(context), context.recording.rate, lambda _: MemorySink())
    summary = run_separation(context, writer.write)
    sources = tuple(
        SeparatedSource(
            source.id, source.direction.azimuth_deg, source.direction.elevation_deg, timeline.sink.get_samples()
        )
        for source, timeline in writer.finish(summary.sample_count)[: context.config.max_source_count]
    )
    return Separation(context.recording.rate, sources)


def separate_to_directory(context: RecordingContext, output_directory: Path, *, report: bool = True) -> int:
    """Separate the recording in `context` into `output_directory`, with an HTML `report`; return the source count."""
    utterances = context.config.separation.utterances
    with write_source_directory(output_directory, context.recording.name) as staging_directory:
        write_files = _write_utterance_files if utterances else _write_source_files
        sources, summary = write_files(context, staging_directory)
        if report:
            page = _render_report(context, staging_directory, sources, summary)
            (staging_directory / REPORT_FILE_NAME).write_text(page, encoding="utf-8")
        write_manifest(staging_directory, [_make_manifest_entry(source, utterances) for source in sources])
    return len(sources)


def _write_source_files(context: RecordingContext, directory: Path) -> tuple[list[_WrittenSource], SeparationSummary]:
    """Write one file for each source. The files get their names at the end, when the sources are ranked."""
    rate = context.recording.rate
    with ExitStack() as open_files:

        def open_file(source_id: int) -> soundfile.SoundFile:
            return open_files.enter_context(
                create_wav(directory / str(source_id), rate, 1, context.recording.sample_count)
            )

        writer = TimelineWriter(get_chunk_rate(context), rate, open_file)
        summary = run_separation(context, writer.write)
        ranked = writer.finish(summary.sample_count)[: context.config.max_source_count]
    sources = []
    for rank, (source, timeline) in enumerate(ranked, 1):
        path = (directory / str(source.id)).rename(directory / f"source_{rank:02d}.wav")
        first_active_s = timeline.first_active_sample / rate
        sources.append(_WrittenSource(source.id, source.direction, [(path.name, 0.0)], first_active_s))
    return sources, summary


def _write_utterance_files(
    context: RecordingContext, directory: Path
) -> tuple[list[_WrittenSource], SeparationSummary]:
    resampler = ChunkResampler(get_chunk_rate(context), ONLINE_SAMPLE_RATE)
    writer, energies = UtteranceWriter(directory), SourceEnergies()

    def write_chunks(chunks: list[AudioChunk], _: int) -> None:
        chunks = resampler.process(chunks)
        energies.add_chunks(chunks)
        for chunk in chunks:
            writer.write_chunk(chunk)

    summary = run_separation(context, write_chunks)
    writer.flush()
    files_by_id = read_utterance_index(directory)
    sources = [
        _WrittenSource(source.id, source.direction, files, first_active_s=files[0][1])
        for source in energies.rank_sources()
        if (files := files_by_id.get(source.id))
    ]
    return sources, summary


def _make_manifest_entry(source: _WrittenSource, utterances: bool) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": source.id, **source.direction.to_rounded_dict()}
    if utterances:
        return entry | {"utterances": [{"file": name, "start_s": start_s} for name, start_s in source.files]}
    return entry | {"file": source.files[0][0]}


def _render_report(
    context: RecordingContext, directory: Path, sources: list[_WrittenSource], summary: SeparationSummary
) -> str:
    report_sources = []
    for source in sources:
        caption = f"At {source.direction.azimuth_deg:.0f}° on average; {source.files[0][0]}"
        if len(source.files) > 1:
            caption += f" and {len(source.files) - 1} more"
        paths = [(directory / name, start_s) for name, start_s in source.files]
        report_sources.append(ReportSource(source.id, caption, paths, source.first_active_s))
    recording, points = context.recording, summary.azimuth_points
    return render_report(
        recording,
        context.factory.make_channel_selector(recording.channel_count).channels[0],
        summary.sample_count / recording.rate,
        points[np.isin(points[:, 1], [source.id for source in sources])],
        report_sources,
    )
