"""The colcon install, and the isolation of the graphs that the demo starts."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ament_index_python.packages import get_package_prefix
from harness import make_playback_arguments, read_track_rows
from scenes import CIRCULAR_ARRAY_4, compute_max_error_deg, simulate_speakers, write_scene

import bnp_audition
from bnp_audition.nodes.launch import processes
from bnp_audition.nodes.launch.graph import make_tracking_graph


def test_installed_command_processes_several_recordings(tmp_path):
    for file_name, azimuth_deg, gains in (("a.wav", 40, [1, 1, 1, 1]), ("b.wav", -100, [1, 1, 1, 0])):
        mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [azimuth_deg], duration_s=2)
        write_scene(tmp_path, mixture * gains, CIRCULAR_ARRAY_4, file_name=file_name)
    command = [f"{get_package_prefix('bnp_audition')}/bin/bnp-audition", "locate", "a.wav", "b.wav", "--json"]
    result = subprocess.run([*command, "--array", "array.yaml"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    azimuths_deg = [json.loads(line)["sources"][0]["azimuth_deg"] for line in result.stdout.splitlines()]
    assert azimuths_deg == pytest.approx([40, -100], abs=3)
    assert "bnp-audition: b.wav: Microphone 3" in result.stderr


def test_installed_package_has_its_version_and_message_definitions(tmp_path):
    program = (
        "import bnp_audition; from bnp_audition.messages.typestore import make_typestore; "
        "print(bnp_audition.__file__, bnp_audition.__version__); "
        "print('bnp_audition/msg/AudioFrame' in make_typestore().types)"
    )
    output = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True).stdout
    assert output.startswith(get_package_prefix("bnp_audition"))
    assert output.split()[-2:] == [bnp_audition.__version__, "True"]


def test_local_graph_reaches_neither_a_discovery_server_nor_a_graph_in_its_domain(harness, tmp_path, monkeypatch):
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [40], duration_s=2)
    (tmp_path / "odom.csv").write_text("time,x,y,yaw_deg\n0,0,0,0\n2,0,0,0\n")
    arguments = make_playback_arguments(tmp_path, mixture, speed="1", odometry=str(tmp_path / "odom.csv"))
    odometry_messages = harness.subscribe("/odom", "nav_msgs/Odometry")
    topics = set()
    with socket.socket(type=socket.SOCK_DGRAM) as discovery_server, ThreadPoolExecutor() as pool:
        discovery_server.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ROS_DISCOVERY_SERVER", f"127.0.0.1:{discovery_server.getsockname()[1]}")
        monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_not_installed_cpp")
        monkeypatch.setattr(processes.random, "randint", lambda *_: int(os.environ["ROS_DOMAIN_ID"]))
        future = pool.submit(processes.run_graph_locally, make_tracking_graph(arguments), 180)
        while not future.done():
            harness.spin_for(0.1)
            topics |= {name for name, _ in harness.node.get_topic_names_and_types()}
        future.result()
        with pytest.raises(BlockingIOError):
            discovery_server.recv(1, socket.MSG_DONTWAIT)
    assert any(name.startswith("/bnp_audition_") and name.endswith("/odom") for name in topics)
    assert not odometry_messages
    assert not harness.diagnostics
    assert compute_max_error_deg([float(read_track_rows(tmp_path / "out")[-1]["azimuth_deg"])], [40]) < 3
