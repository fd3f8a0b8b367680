"""The `recorder` node: writes `sources` to a track table, and `separated` to a WAV file for each utterance."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import soundfile

from bnp_audition.arrays.geometry import validate_sample_rate
from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import parse_chunk_message, parse_update_message
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.flow_control import ProgressPublisher
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.parameters import split_names
from bnp_audition.writers.run_directory import RunDirectory

_SAVE_PERIOD_S = 0.5


class RecorderNode(AuditionNode):
    """Writes into a new run directory at each activation, and saves twice a second."""

    def __init__(self) -> None:
        super().__init__("recorder")
        self.parameters.declare("output_dir", "", "The output directory. If it has files, a new subdirectory is used.")
        self.parameters.declare(
            "end_after",
            "",
            "Comma-separated topics. The process exits when the streams on all of them have ended.",
            parse=split_names,
            read_only=True,
        )
        self._unfinished_topics = set(self.parameters["end_after"])
        self._run_directory: RunDirectory | None = None
        self._has_failed = False
        self._progress = ProgressPublisher(self)
        self.add_input("bnp_audition/SourceDirectionArray", "sources", self._on_sources)
        self.add_input("bnp_audition/SourceAudio", "separated", self._on_separated)
        self._save_timer = self.create_steady_timer(_SAVE_PERIOD_S, self._save_files)
        self._save_timer.cancel()

    def start_processing(self) -> None:
        self._save_files()
        self._save_timer.reset()
        self._progress.publish_ready()

    def stop_processing(self) -> None:
        self._save_timer.cancel()
        self._close_run_directory()

    def on_parameters_changed(self, names: set[str]) -> None:
        self._close_run_directory()

    def get_diagnostic_values(self) -> dict[str, object]:
        return {"output directory": self._run_directory.path if self._run_directory else "none"}

    def _on_sources(self, message: Any) -> None:
        validate_sample_rate(message.sample_rate)
        with self._catch_write_errors():
            self._get_run_directory().add_update(parse_update_message(message), message.sample_rate)
        if message.last:
            self._progress.publish_end()
            self._finish_topic("sources")
        else:
            self._progress.publish_position(message.sample / message.sample_rate)

    def _on_separated(self, message: Any) -> None:
        if message.source.id:
            with self._catch_write_errors():
                self._get_run_directory().utterance_writer.write_chunk(parse_chunk_message(message))
        if message.audio.last:
            self._finish_topic("separated")

    def _finish_topic(self, topic: str) -> None:
        self._save_files()
        if self._unfinished_topics == {topic}:
            self.exit_status = 2 if self._has_failed else 0
        self._unfinished_topics.discard(topic)

    def _get_run_directory(self) -> RunDirectory:
        if not self.parameters["output_dir"]:
            raise InputError("The parameter output_dir is not set; give an output directory.")
        if self._run_directory is None:
            self._run_directory = RunDirectory(Path(self.parameters["output_dir"]).expanduser())
            self.get_logger().info(f"Writing into {self._run_directory.path}.")
        return self._run_directory

    def _close_run_directory(self) -> None:
        if self._run_directory is not None:
            self._save_files()
            self._run_directory = None

    def _save_files(self) -> None:
        with self._catch_write_errors():
            self._get_run_directory().flush()

    @contextmanager
    def _catch_write_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._has_failed = True
            self.diagnostics.report_error(str(error))
        except (OSError, soundfile.LibsndfileError) as error:
            self._has_failed = True
            reason = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
            self.diagnostics.report_error(f"Results cannot be written ({reason}) and are lost; free some disk space.")


def main() -> None:
    """Run the node."""
    run_node(RecorderNode)
