"""The installed launch files, run by ROS 2's `launch`."""

import asyncio

import pytest
from harness import compute_min_snr_db, read_track_rows
from scenes import CIRCULAR_ARRAY_4, compute_max_error_deg, simulate_speakers, write_scene

launch_pytest = pytest.importorskip("launch_pytest", reason="ROS 2's launch_pytest is not installed")

from ament_index_python.packages import get_package_share_path, get_packages_with_prefixes  # noqa: E402
from launch import LaunchDescription, LaunchService  # noqa: E402
from launch.actions import IncludeLaunchDescription, RegisterEventHandler  # noqa: E402
from launch.event_handlers import OnProcessExit, OnProcessStart  # noqa: E402
from launch.launch_description_sources import PythonLaunchDescriptionSource  # noqa: E402

AZIMUTHS_DEG = [40, -10]
MIXTURE, REFERENCES = simulate_speakers(CIRCULAR_ARRAY_4, AZIMUTHS_DEG, duration_s=5)


def include_launch_file(name, arguments):
    source = PythonLaunchDescriptionSource(str(get_package_share_path("bnp_audition") / "launch" / f"{name}.launch.py"))
    return IncludeLaunchDescription(source, launch_arguments=[(key, str(value)) for key, value in arguments.items()])


@pytest.fixture(params=["tracking", "mobile_robot", "stereo"])
def launch_name(request):
    return request.param


@pytest.fixture
def exit_statuses():
    return []


@launch_pytest.fixture(shutdown_when_idle=False, auto_shutdown=False)
def launch_description(launch_name, exit_statuses, ros_context, tmp_path):
    recording_path, array_path = write_scene(tmp_path, MIXTURE, CIRCULAR_ARRAY_4, file_name="on: é #1.wav")
    (tmp_path / "overrides.yaml").write_text("/**/player:\n  ros__parameters:\n    speed: 0\n")
    arguments = {
        "array": array_path,
        "file": recording_path,
        "output_dir": tmp_path / "out",
        "namespace": "robot",
        "params_file": tmp_path / "overrides.yaml",
        "pair": "1,3" if launch_name == "stereo" else "",
    }
    return LaunchDescription(
        [
            RegisterEventHandler(OnProcessExit(on_exit=lambda event, _: exit_statuses.append(event.returncode))),
            include_launch_file(launch_name, arguments),
            launch_pytest.actions.ReadyToTest(),
        ]
    )


@pytest.mark.launch(fixture=launch_description)
def test_launch_processes_the_entire_file_and_shuts_down(launch_name, exit_statuses, tmp_path):
    yield  # the remainder runs after the shutdown
    rows = read_track_rows(tmp_path / "out")
    assert exit_statuses == [0] * (5 if launch_name == "mobile_robot" else 4)
    assert float(rows[0]["time"]) < 0.5
    assert float(rows[-1]["time"]) > 4.95
    assert compute_max_error_deg([float(row["azimuth_deg"]) for row in rows[-2:]], AZIMUTHS_DEG) < 4
    if launch_name == "mobile_robot":
        assert compute_min_snr_db(tmp_path / "out", REFERENCES) > 5


@pytest.mark.skipif("rviz2" in get_packages_with_prefixes(), reason="rviz is installed")
def test_missing_rviz_fails_before_any_process_starts(ros_context):
    started_pids = []
    handler = RegisterEventHandler(OnProcessStart(on_start=lambda event, _: started_pids.append(event.pid)))
    service = LaunchService()
    service.include_launch_description(
        LaunchDescription([handler, include_launch_file("tracking", {"array": "respeaker_usb_v2", "rviz": "true"})])
    )
    assert asyncio.run(service.run_async()) == 1  # `run` needs the event loop that launch_pytest has removed
    assert not started_pids
