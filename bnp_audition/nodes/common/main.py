"""The `main` function of every node."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import rclpy
from rclpy.exceptions import InvalidHandle, ParameterException
from rclpy.experimental import EventsExecutor
from rclpy.signals import SignalHandlerOptions

from bnp_audition.errors import InputError
from bnp_audition.nodes.common.base import AuditionNode

_EXIT_POLL_PERIOD_S = 0.25


def run_node(make_node: Callable[[], AuditionNode]) -> None:
    """Create a node with `make_node`, spin it until a signal arrives or it sets `exit_status`, and exit the process."""
    gc.set_threshold(20_000)
    # rclpy's own handlers would invalidate the context at once, before the node has published its last messages.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = make_node()
        _autostart_interruptibly(node)
        _spin_until_exit(node)
    except (InputError, ParameterException) as error:
        print(f"bnp_audition: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        _set_signal_handler(signal.SIG_IGN)  # under `ros2 launch`, Ctrl-C reaches a node twice
        rclpy.try_shutdown()  # rmw_zenoh can panic if the process ends with its session open
    sys.exit(node.exit_status)


def _autostart_interruptibly(node: AuditionNode) -> None:
    def exit_immediately(*_: object) -> None:
        # During compilation, this often runs inside a ctypes callback from LLVM, which would discard a SystemExit.
        _set_signal_handler(signal.SIG_IGN)
        try:
            node.destroy_node()
            rclpy.try_shutdown()
        finally:
            os._exit(0)

    _set_signal_handler(exit_immediately)
    node.autostart()


def _spin_until_exit(node: AuditionNode) -> None:
    def request_exit(*_: object) -> None:
        node.exit_status = node.exit_status or 0

    _set_signal_handler(request_exit)  # the node ends between two callbacks, so no file is left half written
    gc.freeze()
    # EventsExecutor delivers messages in their order of arrival, so odometry precedes the audio that needs it. It also
    # takes much less CPU time than SingleThreadedExecutor, which rebuilds a wait set for each message.
    executor = EventsExecutor()
    executor.add_node(node)
    try:
        while node.exit_status is None:
            # Kilted's executor still dispatches the queued events of a subscription that a callback has destroyed.
            with suppress(InvalidHandle):
                executor.spin_once(timeout_sec=_EXIT_POLL_PERIOD_S)
        if node.is_active:
            node.trigger_shutdown()
    finally:
        executor.shutdown()


def _set_signal_handler(handler: Callable[..., object] | signal.Handlers) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)
