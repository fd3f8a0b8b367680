"""The azimuth plot and the HTML report for an output directory of the `recorder` node."""

from __future__ import annotations

from pathlib import Path

from bnp_audition.readers.recording import Recording
from bnp_audition.visualization.azimuth_plot import render_azimuth_plot
from bnp_audition.visualization.html_report import ReportSource, render_report
from bnp_audition.writers.source_directory import REPORT_FILE_NAME
from bnp_audition.writers.track_table import TRACK_TABLE_FILE_NAME, read_track_table
from bnp_audition.writers.utterances import read_utterance_index

_PLOT_FILE_NAME = "directions.svg"


def write_run_report(run_directory: Path, recording: Recording) -> Path:
    """Add the plot and the report to `run_directory`, the output for `recording`, and return the report's path."""
    track_points = read_track_table(run_directory / TRACK_TABLE_FILE_NAME)
    duration_s = recording.sample_count / recording.rate
    sources = [
        ReportSource(
            id=source_id,
            caption=", ".join(file_name for file_name, _ in utterances),
            files=[(run_directory / file_name, start_s) for file_name, start_s in utterances],
            onset_s=utterances[0][1],
        )
        for source_id, utterances in read_utterance_index(run_directory).items()
    ]
    (run_directory / _PLOT_FILE_NAME).write_text(render_azimuth_plot(track_points, duration_s), encoding="utf-8")
    report_path = run_directory / REPORT_FILE_NAME
    report_path.write_text(render_report(recording, 0, duration_s, track_points, sources), encoding="utf-8")
    return report_path
