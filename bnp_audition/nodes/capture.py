"""The `capture` node: publishes a sound device on `audio`."""

from __future__ import annotations

import threading
import time

import numpy as np

from bnp_audition.capture.sample_clock import SampleClock
from bnp_audition.capture.stream import CaptureStream
from bnp_audition.messages.conversion import NS_PER_S, make_audio_message, make_header
from bnp_audition.nodes.common.base import AuditionNode
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.transport import make_message
from bnp_audition.utils.array_types import Audio

_REOPEN_DELAY_S = 0.5
_STOP_TIMEOUT_S = 2.0


class CaptureNode(AuditionNode):
    """Reads the device on a thread while the node is active, and reopens it after a failure."""

    def __init__(self) -> None:
        super().__init__("capture")
        self.parameters.declare_array()
        self.parameters.declare("device", "", "The name of the capture device, or a substring that matches only it.")
        self.parameters.declare(
            "sample_rate", 0, "The rate in Hz. 0 selects the array's rate, or else the device's.", limits=(0, 96_000)
        )
        self.parameters.declare_frame_id()
        self.parameters.declare_block_duration()
        self._audio_publisher = self.add_output("bnp_audition/AudioFrame", "audio")
        self._sample_clock = SampleClock(0)
        self._channel_count = 0
        self._device_description = "none"
        self._reopen_requested = False
        self._reopen_count = 0
        self._overrun_count = 0
        self._lost_s = 0.0
        self._delay_s = 0.0

    def start_processing(self) -> None:
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._capture_until_stopped, args=(self._stop_event,), daemon=True)
        self._thread.start()

    def stop_processing(self) -> None:
        self._stop_event.set()
        self._thread.join(_STOP_TIMEOUT_S)
        # The stream ends, so the consumers flush their output, and the inactive period does not count as lost audio.
        clock, self._sample_clock = self._sample_clock, SampleClock(0)
        if clock.next_sample:
            self._publish_block(clock, clock.next_sample, np.zeros((0, self._channel_count), np.float32), last=True)

    def on_parameters_changed(self, names: set[str]) -> None:
        if names != {"frame_id"}:
            self._reopen_requested = True

    def get_diagnostic_values(self) -> dict[str, object]:
        return {
            "device": self._device_description,
            "overruns": self._overrun_count,
            "lost audio (s)": round(self._lost_s, 3),
            "times reopened": self._reopen_count,
            "delay (s)": round(self._delay_s, 3),
        }

    def _capture_until_stopped(self, stop_event: threading.Event) -> None:
        has_opened = False
        while not stop_event.is_set():
            self._reopen_requested = False
            with self.diagnostics.catch_input_errors(), self._open_device() as stream:
                self._device_description = f"{stream.device.name}, {stream.channel_count} channels at {stream.rate} Hz"
                self._reopen_count += has_opened
                has_opened = True
                self.get_logger().info(f"Capturing from {self._device_description}.")
                self._publish_blocks(stream, stop_event)
            self._device_description = "none"
            stop_event.wait(_REOPEN_DELAY_S)

    def _open_device(self) -> CaptureStream:
        parameters = self.parameters
        return CaptureStream(
            parameters["device"], parameters["array"], parameters["sample_rate"], parameters["block_s"]
        )

    def _publish_blocks(self, stream: CaptureStream, stop_event: threading.Event) -> None:
        """The sample count continues when the device is reopened, so that `first_sample` shows the gap."""
        if self._sample_clock.rate != stream.rate:
            self._sample_clock = SampleClock(stream.rate)
        clock, self._channel_count = self._sample_clock, stream.channel_count
        for index, (block, arrival_ns, overrun) in enumerate(stream.read_blocks()):
            if self._reopen_requested or stop_event.is_set():
                return
            expected_sample = clock.next_sample
            is_reopened = index == 0 and expected_sample > 0
            first_sample = clock.register_block(len(block), arrival_ns, overrun or is_reopened)
            if lost_s := (first_sample - expected_sample) / stream.rate:
                self._overrun_count += not is_reopened
                self._lost_s += lost_s
                self.diagnostics.report_warning(f"The device lost {lost_s:.3f} s of audio; check the CPU load.")
            self._publish_block(clock, first_sample, block, last=False)

    def _publish_block(self, clock: SampleClock, first_sample: int, block: Audio, last: bool) -> None:
        age_ns = time.monotonic_ns() - clock.get_time_ns(first_sample)
        header = make_header(make_message, self.get_clock().now().nanoseconds - age_ns, self.parameters["frame_id"])
        self._audio_publisher.publish(make_audio_message(make_message, header, clock.rate, first_sample, block, last))
        self._delay_s = age_ns / NS_PER_S


def main() -> None:
    """Run the node."""
    run_node(CaptureNode)
