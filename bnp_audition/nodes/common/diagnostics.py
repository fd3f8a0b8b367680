"""A node's status on `/diagnostics`, and the throttled logging of its problems."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from bnp_audition.errors import InputError

_LOG_THROTTLE_S = 5.0
_STATUS_DURATION_S = 3.0  # how long a problem stays in the status after its last occurrence
_MAX_LOGGED_PROBLEM_COUNT = 100
_MAX_STATUS_PROBLEM_COUNT = 4


class _Problem(NamedTuple):
    level: bytes
    message: str
    reported_time: float
    logged_time: float


class Diagnostics:
    """Collects the problems of `node` from any thread, and publishes them as one status."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._problems: dict[str, _Problem] = {}
        self._published_time = time.monotonic()
        self._published_cpu_time = time.process_time()

    def report_warning(self, message: str) -> None:
        """Log `message` as a warning, throttled, and show it in the status."""
        if self._add_problem(DiagnosticStatus.WARN, message):
            self._node.get_logger().warning(message)

    def report_error(self, message: str) -> None:
        """Log `message` as an error, throttled, and show it in the status."""
        if self._add_problem(DiagnosticStatus.ERROR, message):
            self._node.get_logger().error(message)

    @contextmanager
    def catch_input_errors(self) -> Iterator[None]:
        """Report an `InputError` instead of raising it, so that invalid input does not end the node."""
        try:
            yield
        except InputError as error:
            self.report_error(str(error))

    def publish(self, values: Mapping[str, object]) -> None:
        """Publish the recent problems, with `values` and the CPU load since the previous call."""
        now, cpu_time = time.monotonic(), time.process_time()
        load_percent = 100 * (cpu_time - self._published_cpu_time) / max(now - self._published_time, 1e-3)
        self._published_time, self._published_cpu_time = now, cpu_time
        self._problems = {
            key: problem
            for key, problem in self._problems.copy().items()
            if now - problem.reported_time < _LOG_THROTTLE_S
        }
        recent = [p for p in self._problems.copy().values() if now - p.reported_time < _STATUS_DURATION_S]
        recent.sort(reverse=True)
        values = {**values, "load (% of a core)": round(load_percent, 1)}
        status = DiagnosticStatus(
            level=recent[0].level if recent else DiagnosticStatus.OK,
            name=self._node.get_fully_qualified_name(),
            message=" ".join(problem.message for problem in recent[:_MAX_STATUS_PROBLEM_COUNT]) or "OK",
            hardware_id=self._node.get_namespace(),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _add_problem(self, level: bytes, message: str) -> bool:
        """Record a problem, and return whether to log it. Messages that differ only in numbers are one problem."""
        now, key = time.monotonic(), "".join(filter(str.isalpha, message))[:60]
        previous = self._problems.get(key)
        logged_time = previous.logged_time if previous else -math.inf
        should_log = now - logged_time >= _LOG_THROTTLE_S and len(self._problems) < _MAX_LOGGED_PROBLEM_COUNT
        self._problems[key] = _Problem(level, message, now, now if should_log else logged_time)
        return should_log
