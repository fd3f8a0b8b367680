"""Run by `tools/test-wheel`, in an empty directory and with the interpreter of an installed wheel."""

import json
import subprocess
import sys
from pathlib import Path

from bag_files import write_bag
from scenes import CIRCULAR_ARRAY_4, compute_max_error_deg, simulate_speakers, write_scene

import bnp_audition

AZIMUTHS_DEG = {"file": [40, -100], "bag": [150, 10]}

assert Path(bnp_audition.__file__).is_relative_to(sys.prefix)
recording, array = write_scene(
    Path(), simulate_speakers(CIRCULAR_ARRAY_4, AZIMUTHS_DEG["file"])[0], CIRCULAR_ARRAY_4, file_name="file.wav"
)
bag = write_bag(Path("bag"), simulate_speakers(CIRCULAR_ARRAY_4, AZIMUTHS_DEG["bag"])[0])
executable = Path(sys.executable).with_name("bnp-audition")
subprocess.run([executable, "separate", recording, bag, "--array", array, "-o", "output"], check=True)
for name, expected in AZIMUTHS_DEG.items():
    sources = json.loads(Path("output", name, "sources.json").read_text())["sources"]
    assert compute_max_error_deg([source["azimuth_deg"] for source in sources], expected) < 3, sources
    assert all(Path("output", name, source["file"]).exists() for source in sources)
print(f"The wheel separates a sound file and a bag on Python {sys.version.split()[0]}.")
