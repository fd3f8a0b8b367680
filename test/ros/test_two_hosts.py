"""Capture on one host and processing on another. The hosts are network namespaces that only connect to each other."""

import subprocess
import uuid

import numpy as np
import pytest
from harness import STARTUP_TIMEOUT_S, read_track_rows
from pulse_server import ARRAY_PRESET, simulate_device_audio

PACKET_LOSS_RULES = (
    "add table inet loss; add chain inet loss in { type filter hook input priority 0; }; "
    "add rule inet loss in iifname veth0 numgen random mod 100 < %d drop"
)
NETWORK_ENVIRONMENT = {
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
    "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",  # no shared memory
}


def run_command(*command):
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture(params=[0, 2], ids=["no loss", "2 % loss"])
def host_prefixes(request):
    """Yield, for each of two hosts, the command prefix that runs a program on it."""
    loss_percent = request.param
    names = [f"bnp{uuid.uuid4().hex[:8]}" for _ in range(2)]
    try:
        try:
            run_command("nft", "--version")
            for name in names:
                run_command("ip", "netns", "add", name)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces require root, iproute2 and nftables")
        run_command("ip", "link", "add", "veth0", "netns", names[0], "type", "veth", "peer", "veth0", "netns", names[1])
        for host_number, name in enumerate(names, 1):
            run_command("ip", "-n", name, "address", "add", f"192.0.2.{host_number}/24", "dev", "veth0")
            for interface in ("lo", "veth0"):
                run_command("ip", "-n", name, "link", "set", interface, "up")
            run_command("ip", "-n", name, "route", "add", "224.0.0.0/4", "dev", "veth0")
            if loss_percent:
                run_command("ip", "netns", "exec", name, "nft", PACKET_LOSS_RULES % loss_percent)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(f"ip netns delete {name}", shell=True, capture_output=True)


def test_audio_captured_on_one_host_is_tracked_on_another(host_prefixes, harness, pulse_server):
    capture_host = {"prefix": host_prefixes[0], "environment": NETWORK_ENVIRONMENT | pulse_server.environment}
    processing_host = {"prefix": host_prefixes[1], "environment": NETWORK_ENVIRONMENT}
    output_directory = harness.directory / "out"
    harness.start_node("recorder", **processing_host, output_dir=str(output_directory))
    harness.start_node("tracker", **processing_host, array=ARRAY_PRESET, consumers="recorder")
    harness.wait_until(lambda: "Active." in harness.read_log("tracker"), STARTUP_TIMEOUT_S)
    harness.start_node("capture", **capture_host, array=ARRAY_PRESET, device="pulse")
    pulse_server.play_audio(simulate_device_audio(70, duration_s=40))
    harness.wait_until(lambda: len(read_track_rows(output_directory)) > 200, timeout_s=40)
    rows = read_track_rows(output_directory)
    assert {row["id"] for row in rows} == {"1"}
    assert float(rows[-1]["azimuth_deg"]) == pytest.approx(70, abs=2)
    assert np.median(np.diff([float(row["time"]) for row in rows])) == pytest.approx(0.064)
    assert "lost in transport" not in harness.read_log("tracker") or "device lost" in harness.read_log("capture")
