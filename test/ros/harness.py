"""Runs nodes as processes in a unique namespace, and communicates with them through an rclpy node."""

import csv
import os
import subprocess
import time
import uuid

import numpy as np
import rclpy
import soundfile
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from scenes import CIRCULAR_ARRAY_4, RATE, compute_snr_db, write_scene

from bnp_audition.messages.conversion import NS_PER_S, make_audio_message, make_header
from bnp_audition.nodes.common.transport import LATCHED_FROM_MANY, RELIABLE, get_message_class, make_message
from bnp_audition.nodes.launch.graph import LaunchArguments
from bnp_audition.nodes.launch.processes import make_node_command, stop_processes
from bnp_audition.writers.utterances import read_utterance_index

BLOCK_SIZE = 512
START_STAMP_NS = 1000 * NS_PER_S
UPDATE_PERIOD_SAMPLES = 1024
"""The interval between two messages on `sources`."""
STARTUP_TIMEOUT_S = 180
"""Long enough for a node to compile its kernels."""

_MESSAGE_TYPES = {
    "audio": "bnp_audition/AudioFrame",
    "dereverberated": "bnp_audition/AudioFrame",
    "sources": "bnp_audition/SourceDirectionArray",
    "separated": "bnp_audition/SourceAudio",
}


class NodeHarness:
    """A context manager. On exit it stops its nodes, and fails if one has exited unexpectedly or logged a traceback.

    Attributes:
        directory: The directory of the logs and the array file.
        array_path: The path of a file that describes `CIRCULAR_ARRAY_4`.
        processes: The latest process of each executable.
        expected_exits: The executables that may exit before the harness stops them.
    """

    def __init__(self, directory):
        self.directory = directory
        self.namespace = f"/t{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node("harness", namespace=self.namespace)
        self.processes = {}
        self.expected_exits = set()
        self._publishers = {}
        self._clients = {}
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self.diagnostics = self.subscribe("/diagnostics", "diagnostic_msgs/DiagnosticArray")
        array_path = directory / "circular4.yaml"
        array_path.write_text(f"microphones: {CIRCULAR_ARRAY_4.positions.tolist()}\n")
        self.array_path = str(array_path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        exited = {name for name, process in self.processes.items() if process.poll() is not None}
        stop_processes(self.processes.values())
        self._executor.shutdown()
        self.node.destroy_node()
        logs = [self.read_log(name) for name in self.processes]
        print(*logs, sep="\n")
        assert exited <= self.expected_exits, f"Unexpected exit of {exited - self.expected_exits}."
        assert not any("Traceback" in log for log in logs), "A node has logged a traceback."

    def start_node(self, executable, *ros_arguments, prefix=(), environment=None, parameter_files=(), **parameters):
        """Start `executable` behind the command `prefix`, with additional `environment` variables."""
        command = make_node_command(
            executable, parameters, "-r", f"__ns:={self.namespace}", *ros_arguments, parameter_files=parameter_files
        )
        with (self.directory / f"{executable}.log").open("w") as log_file:
            self.processes[executable] = subprocess.Popen(
                [*prefix, *command], stdout=log_file, stderr=log_file, env=os.environ | (environment or {})
            )
        return self.processes[executable]

    def start_graph(self, graph):
        """Start each node of `graph` with the YAML files and the overrides that its launch file gives it."""
        for node in graph:
            self.start_node(node.executable, parameter_files=node.parameter_files, **node.parameters)
        self.expected_exits |= {node.executable for node in graph if node.ends_run}

    def run_graph(self, graph):
        """Run a `graph` that plays a file until it ends, and return the exit status of greatest magnitude."""
        self.start_graph(graph)
        return max((self.wait_for_exit(node.executable, 240) for node in graph if node.ends_run), key=abs)

    def wait_for_exit(self, name, timeout_s=30):
        """Return the exit status of the node `name`."""
        self.expected_exits.add(name)
        self.wait_until(lambda: self.processes[name].poll() is not None, timeout_s)
        return self.processes[name].returncode

    def wait_until_active(self, *names):
        """Wait until the nodes `names` are active and the harness's publishers are matched with all subscriptions."""
        self.wait_until(lambda: all("Active." in self.read_log(name) for name in names), STARTUP_TIMEOUT_S)
        self.wait_until(lambda: all(self.get_status(name).get("active") == "True" for name in names))
        self.wait_until(
            lambda: all(
                publisher.get_subscription_count() >= self.node.count_subscribers(publisher.topic_name)
                for publisher in self._publishers.values()
            )
        )

    def wait_until(self, predicate, timeout_s=30):
        deadline = time.monotonic() + timeout_s
        while not predicate():
            assert time.monotonic() < deadline, f"The condition is still false after {timeout_s} s."
            self.spin_for(0.02)

    def spin_for(self, duration_s):
        deadline = time.monotonic() + duration_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            self._executor.spin_once(remaining_s)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def subscribe(self, topic, message_type=None, qos=RELIABLE):
        """Return a list that receives the messages on `topic`. The package's own topics need no `message_type`."""
        messages = []
        message_class = get_message_class(message_type or _MESSAGE_TYPES[topic])
        self.node.create_subscription(message_class, topic, messages.append, qos)
        return messages

    def enable_flow_control(self):
        """Subscribe to `progress`, as the player does. The separator then skips no audio when it lags."""
        self.subscribe("progress", "diagnostic_msgs/KeyValue", LATCHED_FROM_MANY)

    def advertise(self, topic, message_type=None, qos=RELIABLE):
        """Return the publisher on `topic`, which is created at the first call."""
        if topic not in self._publishers:
            message_class = get_message_class(message_type or _MESSAGE_TYPES[topic])
            self._publishers[topic] = self.node.create_publisher(message_class, topic, qos)
        return self._publishers[topic]

    def destroy_publisher(self, topic):
        self.node.destroy_publisher(self._publishers.pop(topic))

    def publish_audio(self, messages, period_s=0.002):
        for message in messages:
            self.advertise("audio").publish(message)
            self.spin_for(period_s)

    def get_status(self, name):
        """Return the latest diagnostic values of the node `name`, with the status message under the key `message`."""
        for message in reversed(self.diagnostics):
            status = message.status[0]
            if status.name == f"{self.namespace}/{name}":
                return {"message": status.message} | {pair.key: pair.value for pair in status.values}
        return {}

    def call_service(self, service_type, service_name, **request):
        if service_name not in self._clients:
            self._clients[service_name] = self.node.create_client(service_type, service_name)
        client = self._clients[service_name]
        assert client.wait_for_service(60), f"The service {service_name} is not available."
        future = client.call_async(service_type.Request(**request))
        self.wait_until(future.done, STARTUP_TIMEOUT_S)
        return future.result()

    def set_parameters(self, name, **values):
        """Set parameters of the node `name`, and return the result for the first."""
        parameters = [Parameter(key, value=value).to_parameter_msg() for key, value in values.items()]
        return self.call_service(SetParameters, f"{name}/set_parameters", parameters=parameters).results[0]

    def get_state(self, name):
        """Return the label of the lifecycle state of the node `name`."""
        return self.call_service(GetState, f"{name}/get_state").current_state.label

    def change_state(self, name, transition):
        """Request `transition`, such as `activate`, by its id as a lifecycle manager does, and return its success."""
        transition_id = getattr(Transition, f"TRANSITION_{transition.upper()}")
        return self.call_service(ChangeState, f"{name}/change_state", transition=Transition(id=transition_id)).success


def make_audio_messages(audio, rate=RATE, first_sample=0, last=False):
    """Split `audio` into messages of `BLOCK_SIZE` samples. With `last`, the final one ends the stream."""
    messages = []
    for start in range(0, len(audio), BLOCK_SIZE):
        header = make_header(make_message, START_STAMP_NS + (first_sample + start) * NS_PER_S // rate, "array")
        block = audio[start : start + BLOCK_SIZE]
        is_last = last and start + BLOCK_SIZE >= len(audio)
        messages.append(make_audio_message(make_message, header, rate, first_sample + start, block, is_last))
    return messages


def make_playback_arguments(directory, audio, array=CIRCULAR_ARRAY_4, speed="0", **arguments):
    """Write `audio` and `array` to `directory`, and return launch arguments that play them and record into `out`."""
    recording_path, array_path = write_scene(directory, audio, array)
    return LaunchArguments(
        array=str(array_path), file=str(recording_path), output_dir=str(directory / "out"), speed=speed, **arguments
    )


def get_active_azimuths_deg(message):
    """Return the azimuth of each active source in a `SourceDirectionArray`."""
    return [np.degrees(source.azimuth) for source in message.sources if source.active]


def get_message_source_ids(messages):
    """Return the set of the source ids in `SourceDirectionArray` messages."""
    return {source.id for message in messages for source in message.sources}


def read_track_rows(directory):
    with (directory / "tracks.csv").open() as file:
        return list(csv.DictReader(file))


def read_source_signals(directory, sample_count):
    """Return a signal of `sample_count` samples for each source id, with each utterance at its start time."""
    signals = {}
    for source_id, utterances in read_utterance_index(directory).items():
        signals[source_id] = np.zeros(sample_count)
        for file_name, start_s in utterances:
            samples = soundfile.read(directory / file_name)[0]
            start = round(start_s * RATE)
            signals[source_id][start : start + len(samples)] = samples
    return signals


def compute_min_snr_db(directory, references):
    """Return the lowest SNR among `references`, each compared with its best signal in `directory`."""
    signals = read_source_signals(directory, len(references[0])).values()
    return min(max(compute_snr_db(signal, reference) for signal in signals) for reference in references)
