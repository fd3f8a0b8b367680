"""The lifecycle node that every node derives from."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.qos import QoSProfile
from rclpy.timer import Timer

from bnp_audition.nodes.common.diagnostics import Diagnostics
from bnp_audition.nodes.common.parameters import Parameters, split_names
from bnp_audition.nodes.common.subscription import ManagedSubscription
from bnp_audition.nodes.common.transport import RELIABLE, get_message_class

_DIAGNOSTICS_PERIOD_S = 1.0
_ACTIVATION_POLL_PERIOD_S = 0.05


class AuditionNode(LifecycleNode):
    """A lifecycle node with typed parameters and diagnostics, which reports invalid input instead of exiting.

    It compiles its kernels when it is configured, and it has subscriptions only while it is active. With `autostart`,
    it activates itself once all of its `consumers` subscribe to it. A graph therefore becomes active from its sinks to
    its source, and no message is lost at the start.

    Attributes:
        exit_status: None while the node runs. Any thread may set it to end the process with that status.
        is_active: Whether the lifecycle state is active.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        logging.getLogger("bnp_audition").addHandler(_RosLogHandler(self))
        self.exit_status: int | None = None
        self.is_active = False
        self.diagnostics = Diagnostics(self)
        self.parameters = Parameters(self, self.on_parameters_changed)
        self.parameters.declare("autostart", True, "Whether the node configures and activates itself.", read_only=True)
        self.parameters.declare(
            "consumers",
            "",
            "Comma-separated names of the nodes that must subscribe before this one activates itself.",
            parse=split_names,
            read_only=True,
        )
        self._inputs: list[ManagedSubscription] = []
        self._outputs: list[Any] = []
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_steady_timer(_DIAGNOSTICS_PERIOD_S, self._on_diagnostics_timer)
        self._activation_timer = self.create_steady_timer(_ACTIVATION_POLL_PERIOD_S, self._activate_if_ready)
        self._activation_timer.cancel()
        self._reject_invalid_transitions()

    def configure_node(self) -> None:
        """Override to open files and to compile the kernels, so that the first message does not wait for that."""

    def start_processing(self) -> None:
        """Override to start threads and timers on activation."""

    def stop_processing(self) -> None:
        """Override to finish the output on deactivation and on shutdown. The publishers still work."""

    def on_parameters_changed(self, names: set[str]) -> None:
        """Override to apply the new values of the parameters `names`."""

    def get_diagnostic_values(self) -> dict[str, object]:
        """Override to add values to the node's status. It is called once a second while the node is active."""
        return {}

    def are_consumers_ready(self) -> bool:
        """Return whether each of the `consumers` subscribes to an output, and those subscriptions are matched."""
        consumers = self.parameters["consumers"]
        subscribers = {
            info.node_name
            for publisher in self._outputs
            for info in self.get_subscriptions_info_by_topic(publisher.topic_name)
        }
        return not consumers or (subscribers >= consumers and self.are_outputs_matched())

    def are_outputs_matched(self) -> bool:
        """Return whether every subscription that is in the graph will receive what the outputs publish from now on."""
        return all(
            publisher.get_subscription_count() >= self.count_subscribers(publisher.topic_name)
            for publisher in self._outputs
        )

    def add_input(
        self, message_type: str, topic: str, callback: Callable[[Any], None], qos: QoSProfile | None = None
    ) -> None:
        """Subscribe whenever the node is active. The arguments are those of `ManagedSubscription`."""

        def on_message(message: Any) -> None:
            if self.is_active:  # the executor may still hold a message of a destroyed subscription
                with self.diagnostics.catch_input_errors():
                    callback(message)

        self._inputs.append(ManagedSubscription(self, message_type, topic, on_message, qos))
        if self.is_active:
            self._inputs[-1].open()

    def add_output(self, message_type: str, topic: str, qos: QoSProfile | int = RELIABLE) -> Any:
        """Return a new lifecycle publisher of `message_type` on `topic`. Call it before the node is active."""
        self._outputs.append(self.create_lifecycle_publisher(get_message_class(message_type), topic, qos))
        return self._outputs[-1]

    def create_steady_timer(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """Return a timer that calls `callback` every `period_s` of steady time; simulated time may pause or jump."""
        return self.create_timer(period_s, callback, clock=self._steady_clock)

    def autostart(self) -> None:
        """If the parameter `autostart` is true, configure the node now, and activate it once it is ready."""
        if self.parameters["autostart"] and self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
            self._activation_timer.reset()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition(self.configure_node) or super().on_configure(state)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        super().on_activate(state)
        return self._run_transition(self._activate) or TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition(self._deactivate) or super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._activation_timer.cancel()
        return super().on_cleanup(state)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._activation_timer.cancel()
        self.exit_status = self.exit_status or 0
        return self._run_transition(self._deactivate) or super().on_shutdown(state)

    def _reject_invalid_transitions(self) -> None:
        """Make `change_state` report failure for a transition id that the current state lacks. rclpy would raise."""
        service = next(service for service in self.services if service.srv_type is ChangeState)
        change_state = service.callback

        def on_request(request: Any, response: Any) -> Any:
            try:
                return change_state(request, response)
            except RuntimeError:
                self.get_logger().warning(f"Transition {request.transition.id} is invalid in the current state.")
                response.success = False
                return response

        service.callback = on_request

    def _run_transition(self, action: Callable[[], None]) -> TransitionCallbackReturn | None:
        """Run `action`, and return ERROR if it has a bug. rclpy would discard the traceback."""
        try:
            with self.diagnostics.catch_input_errors():
                action()
        except Exception:
            self.get_logger().fatal(traceback.format_exc())
            self.exit_status = 1
            return TransitionCallbackReturn.ERROR
        return None

    def _activate(self) -> None:
        self._activation_timer.cancel()
        for subscription in self._inputs:
            subscription.open()
        self.is_active = True
        self.get_logger().info("Active.")
        self.start_processing()

    def _deactivate(self) -> None:
        if self.is_active:
            self.is_active = False
            for subscription in self._inputs:
                subscription.close()
            self.stop_processing()

    def _activate_if_ready(self) -> None:
        if self.are_consumers_ready():
            self.trigger_activate()

    def _on_diagnostics_timer(self) -> None:
        values: dict[str, object] = {}
        if self.is_active:
            for subscription in self._inputs:
                subscription.match_publishers()
            with self.diagnostics.catch_input_errors():
                values = self.get_diagnostic_values()
        self.diagnostics.publish({"active": self.is_active, **values})


class _RosLogHandler(logging.Handler):
    """Forwards the package's Python log records to the logger of `node`."""

    def __init__(self, node: AuditionNode) -> None:
        super().__init__()
        self._node = node

    def emit(self, record: logging.LogRecord) -> None:
        self._node.get_logger().info(record.getMessage())
