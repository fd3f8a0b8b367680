"""The worker thread of the `separator` node. It keeps the executor responsive, and sheds load when it falls behind."""

from __future__ import annotations

import queue
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk, TrackedSource, TrackerUpdate
from bnp_audition.messages.conversion import make_chunk_message
from bnp_audition.nodes.common.audio_consumer import AudioConsumerNode, AudioStream
from bnp_audition.nodes.common.transport import make_message
from bnp_audition.pipeline.synchronizer import OnlineSeparator
from bnp_audition.utils.array_types import Audio

_MAX_QUEUE_LENGTH = 4000
_MAX_PENDING_AUDIO_S = 0.25
_MAX_UNTRACKED_S = 10.0
_MAX_BACKLOG_S = 120.0
_STOP_TIMEOUT_S = 1.0
_OVERLOAD_MESSAGE = "Separation is slower than real time and skips audio; tracking continues."
_NO_TRACKS_MESSAGE = "No tracker updates arrive for the audio; check that a tracker publishes on `sources`."
_END_MARKER_SOURCE = TrackedSource(0, 0.0, 0.0, 0.0, active=False)


@dataclass
class SeparationJob:
    """The separation of one stream.

    Attributes:
        stream: The stream.
        separator: Its separator, or None if the stream was rejected.
        last: Whether the publisher has marked the end of its audio.
        received_sample_count: How much of the stream the worker has given to `separator`.
    """

    stream: AudioStream
    separator: OnlineSeparator | None
    last: bool = False
    received_sample_count: int = 0


class _WorkItem(NamedTuple):
    job: SeparationJob
    blocks: list[Audio]
    updates: Sequence[TrackerUpdate]
    ends_job: bool


class SeparatorWorker:
    """Runs the jobs of `node` in their order on a thread, and publishes the chunks with `publisher`."""

    def __init__(self, node: AudioConsumerNode, publisher: Any) -> None:
        self._node = node
        self._publisher = publisher
        self._queue: queue.Queue[_WorkItem | None] = queue.Queue(_MAX_QUEUE_LENGTH)
        self._pending_blocks: list[Audio] = []
        self._busy_since: float | None = None
        self._skipped_s = 0.0
        self._processing_s = 0.0
        self._processed_audio_s = 0.0
        self._backlog_s = 0.0
        self._is_aborted = False
        self._thread = threading.Thread(target=self._run_thread, daemon=True)
        self._thread.start()

    def submit(self, job: SeparationJob, block: Audio | None, updates: Sequence[TrackerUpdate]) -> None:
        """Queue a `block` of shape (samples, microphones) and tracker `updates` for `job`.

        Audio alone completes no segment, so a little of it waits for its updates before the thread is woken.
        """
        if block is not None:
            self._pending_blocks.append(block)
        if updates or sum(map(len, self._pending_blocks)) > _MAX_PENDING_AUDIO_S * job.stream.rate:
            self._enqueue(job, updates, ends_job=False)

    def finish(self, job: SeparationJob) -> None:
        """Queue the end of `job`, which flushes its separator."""
        self._enqueue(job, [], ends_job=True)

    def stop(self) -> None:
        """Let the thread finish the queued work, and abort it after a timeout."""
        if not self._queue.full():
            self._queue.put(None)
        self._thread.join(_STOP_TIMEOUT_S)
        self._is_aborted = True

    def get_diagnostic_values(self) -> dict[str, object]:
        """Return the backlog, the skipped audio, and the real-time factor since the previous call."""
        real_time_factor = self._processing_s / (self._processed_audio_s or 1)
        self._processing_s = self._processed_audio_s = 0.0
        return {
            "real-time factor": round(real_time_factor, 4),
            "backlog (s)": round(self._backlog_s, 3),
            "skipped audio (s)": round(self._skipped_s, 3),
        }

    def _enqueue(self, job: SeparationJob, updates: Sequence[TrackerUpdate], ends_job: bool) -> None:
        blocks, self._pending_blocks = self._pending_blocks, []
        self._queue.put(_WorkItem(job, blocks, updates, ends_job))

    def _run_thread(self) -> None:
        try:
            self._process_queue()
        except Exception:  # a bug must not leave a node that appears to run and publishes nothing
            if not self._is_aborted:
                self._node.get_logger().fatal(traceback.format_exc())
                self._node.exit_status = 1

    def _process_queue(self) -> None:
        """Buffer all queued input before each segment, so that the backlog is always known."""
        job: SeparationJob | None = None
        while not self._is_aborted:
            has_ready_segment = bool(job and job.separator and job.separator.count_ready_segments())
            self._busy_since = (self._busy_since or time.monotonic()) if has_ready_segment else None
            if job and job.separator and has_ready_segment and self._queue.empty():
                self._process_segment(job, job.separator)
            elif item := self._queue.get():
                job = item.job
                self._buffer_input(item)
                if item.ends_job:
                    self._end_job(job)
            else:
                return

    def _buffer_input(self, item: _WorkItem) -> None:
        job, separator = item.job, item.job.separator
        if separator is None:
            return
        for block in item.blocks:
            separator.add_input(block)
            job.received_sample_count += len(block)
        separator.add_input(updates=item.updates)
        while separator.backlog_s > separator.max_segment_s + _MAX_UNTRACKED_S and not separator.count_ready_segments():
            self._skip_segment(job, separator, _NO_TRACKS_MESSAGE)
        while separator.backlog_s > separator.max_segment_s + _MAX_BACKLOG_S:
            self._skip_segment(job, separator, _OVERLOAD_MESSAGE)
        self._report_progress(job, separator)

    def _end_job(self, job: SeparationJob) -> None:
        if separator := job.separator:
            while separator.count_ready_segments() and not self._is_aborted:
                self._process_segment(job, separator)
            self._publish_chunks(job, separator.flush())
            job.separator = None
        if job.last:
            end_sample = job.stream.sample_count * ONLINE_SAMPLE_RATE // job.stream.rate
            end_marker = AudioChunk(_END_MARKER_SOURCE, 0, end_sample, np.zeros(0, np.float32), False)
            self._publish_chunks(job, [end_marker], last=True)
            self._node.progress.publish_end()

    def _process_segment(self, job: SeparationJob, separator: OnlineSeparator) -> None:
        start_time, backlog_s = time.monotonic(), separator.backlog_s
        is_late = start_time - (self._busy_since or start_time) > self._node.parameters["max_delay_s"]
        if is_late and separator.count_ready_segments() > 1 and not self._node.progress.is_flow_controlled():
            while separator.count_ready_segments() > 1:
                self._skip_segment(job, separator, _OVERLOAD_MESSAGE)
        else:
            self._publish_chunks(job, separator.process_segment())
            self._processing_s += time.monotonic() - start_time
            self._processed_audio_s += backlog_s - separator.backlog_s
        self._report_progress(job, separator)

    def _skip_segment(self, job: SeparationJob, separator: OnlineSeparator, reason: str) -> None:
        backlog_s = separator.backlog_s
        self._publish_chunks(job, separator.skip_segment())
        self._skipped_s += backlog_s - separator.backlog_s
        self._node.diagnostics.report_warning(reason)

    def _report_progress(self, job: SeparationJob, separator: OnlineSeparator) -> None:
        """The audio that the next segment needs counts as processed, or the player and this node would deadlock."""
        self._backlog_s = separator.backlog_s
        unprocessed_s = max(self._backlog_s - separator.max_segment_s, 0) if separator.count_ready_segments() else 0
        received_s = (job.stream.first_sample + job.received_sample_count) / job.stream.rate
        self._node.progress.publish_position(received_s - unprocessed_s)

    def _publish_chunks(self, job: SeparationJob, chunks: Sequence[AudioChunk], last: bool = False) -> None:
        stream = job.stream
        first_sample = stream.first_sample * ONLINE_SAMPLE_RATE // stream.rate
        for chunk in chunks if not self._is_aborted else ():
            header = stream.make_header(chunk.first_sample * stream.rate // ONLINE_SAMPLE_RATE)
            self._publisher.publish(make_chunk_message(make_message, header, chunk, first_sample, last))
