"""These tests run the installed nodes as separate processes. They are skipped without ROS, except in CI."""

import importlib.util
import os
import shutil

import pytest

HAS_ROS = all(map(importlib.util.find_spec, ("rclpy", "bnp_audition.msg")))
collect_ignore_glob = [] if HAS_ROS or os.environ.get("CI") else ["test_*.py"]


def pytest_report_collectionfinish():
    return "The ROS tests are skipped, because the package is not built and sourced." if collect_ignore_glob else []


@pytest.fixture(scope="session")
def ros_context():
    """Initialize rclpy in a DDS domain that is limited to this machine."""
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from bnp_audition.nodes.launch.processes import isolate_dds

    isolate_dds(os.environ)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture
def harness(ros_context, tmp_path):
    from harness import NodeHarness

    with NodeHarness(tmp_path) as node_harness:
        yield node_harness


@pytest.fixture
def pulse_server(tmp_path_factory):
    from pulse_server import PulseServer

    if not shutil.which("pulseaudio") and not os.environ.get("CI"):
        pytest.skip("PulseAudio is not installed")
    with PulseServer(tmp_path_factory.mktemp("pulse")) as server:
        yield server
