"""A private PulseAudio server. The monitor of its null sink is a real six-channel capture device."""

import os
import subprocess
import time

import numpy as np
from scenes import simulate_speakers

from bnp_audition import api
from bnp_audition.messages.audio_common import convert_to_int16

ARRAY_PRESET = "respeaker_usb_v2"

_CHANNEL_MAP = "front-left,front-right,rear-left,rear-right,front-center,lfe"
_SINK_MODULE = f"module-null-sink sink_name=array channels=6 norewinds=1 channel_map={_CHANNEL_MAP}"
_PLAYBACK_OPTIONS = ["--raw", "--channels=6", "--rate=16000", "--format=s16le", "--no-remap", "--no-remix"]


def simulate_device_audio(azimuth_deg, duration_s=12):
    """Return one speaker on the six channels of `ARRAY_PRESET`, whose microphones are channels 1 to 4."""
    mixture, _ = simulate_speakers(api.load_array(ARRAY_PRESET), [azimuth_deg], duration_s=duration_s)
    return np.pad(4 * mixture, ((0, 0), (1, 1)))


class PulseServer:
    """A context manager that runs the server, with its socket and state in `directory`.

    Attributes:
        environment: The variables that connect a client to this server.
    """

    def __init__(self, directory):
        self._directory = directory
        self._processes = []
        self.environment = {
            "XDG_RUNTIME_DIR": str(directory),
            "PULSE_STATE_PATH": str(directory),
            "PULSE_SERVER": f"unix:{directory}/pulse/native",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, native_format="rate=16000 format=s16le"):
        modules = ["-L", "module-native-protocol-unix", "-L", f"{_SINK_MODULE} {native_format}"]
        self._start_process("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", *modules)
        for _ in range(200):
            if self._run_pactl("info").returncode == 0:
                return
            time.sleep(0.05)
        raise TimeoutError("PulseAudio did not start.")

    def stop(self):
        while self._processes:
            process = self._processes.pop()
            process.terminate()
            process.wait()

    def play_audio(self, audio):
        """Start to play `audio`, of shape (samples, 6) at 16 kHz, into the sink."""
        path = self._directory / "audio.raw"
        convert_to_int16(audio).tofile(path)
        self._start_process("pacat", "-d", "array", *_PLAYBACK_OPTIONS, "--latency-msec=60", str(path))

    def count_capture_streams(self):
        result = self._run_pactl("list", "short", "source-outputs")
        result.check_returncode()
        return len(result.stdout.splitlines())

    def _run_pactl(self, *arguments):
        return subprocess.run(["pactl", *arguments], env=os.environ | self.environment, capture_output=True)

    def _start_process(self, *command):
        self._processes.append(subprocess.Popen(command, env=os.environ | self.environment, stderr=subprocess.DEVNULL))
