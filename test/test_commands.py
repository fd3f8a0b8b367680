"""The commands of `bnp-audition`, from their input files to their output files and exit statuses."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scenes import (
    CIRCULAR_ARRAY_4,
    RATE,
    add_noise,
    compute_max_error_deg,
    compute_snr_db,
    simulate_speakers,
    write_scene,
)

import bnp_audition
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech

AZIMUTHS_DEG = [40, -100]
MIXTURE, REFERENCES = simulate_speakers(CIRCULAR_ARRAY_4, AZIMUTHS_DEG, duration_s=3)
ARRAY_OPTION = ["--array", "array.yaml"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run each test in a directory that contains `MIXTURE` as mix.wav, and array.yaml."""
    monkeypatch.chdir(tmp_path)
    write_scene(tmp_path, MIXTURE, CIRCULAR_ARRAY_4)


def read_manifest_sources(directory):
    return json.loads(Path(directory, "sources.json").read_text())["sources"]


def read_directory_contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_track_prints_the_track_table(run_command):
    rows = list(csv.DictReader(io.StringIO(run_command("track", "mix.wav", *ARRAY_OPTION).stdout)))
    assert list(rows[0])[:5] == ["time", "id", "azimuth_deg", "elevation_deg", "probability"]
    assert compute_max_error_deg([float(row["azimuth_deg"]) for row in rows[-2:]], AZIMUTHS_DEG) < 2
    assert np.diff([float(row["time"]) for row in rows]).max() <= 0.1


def test_separate_writes_sources_a_manifest_and_a_report_with_escaped_file_names(run_command, tmp_path):
    recording_path = (tmp_path / "mix.wav").rename(tmp_path / "<img src=x>&é.WAV")
    for _ in range(2):  # the second run replaces the output of the first
        assert run_command("separate", recording_path, *ARRAY_OPTION, "-o", "out").exit_status == 0
    signals = [soundfile.read(Path("out", source["file"]))[0] for source in read_manifest_sources("out")]
    assert len(signals) == len(REFERENCES)
    for reference in REFERENCES:
        assert max(compute_snr_db(signal, reference) for signal in signals) > 8
    report = Path("out", "report.html").read_text()
    assert "&lt;img src=x&gt;&amp;é.WAV" in report
    assert report.count("<img ") == report.count("<audio ") == report.count('src="data:') / 2 == 3


@pytest.mark.parametrize("mode_options", [[], ["--stream"]], ids=["offline", "online"])
def test_separate_writes_a_16_khz_file_for_each_utterance(mode_options, run_command, tmp_path):
    input_rate = 48_000
    speech = gate_signal(load_speech(1, 9, input_rate), input_rate, (1, 3), (7, 9))
    audio = add_noise(simulate_plane_wave(speech, CIRCULAR_ARRAY_4, input_rate, 10), CIRCULAR_ARRAY_4, input_rate)
    write_scene(tmp_path, audio, CIRCULAR_ARRAY_4, input_rate)
    assert (
        run_command("separate", "mix.wav", *ARRAY_OPTION, "-o", "out", "--utterances", *mode_options).exit_status == 0
    )
    (source,) = read_manifest_sources("out")
    assert [utterance["start_s"] for utterance in source["utterances"]] == pytest.approx([0.75, 6.75], abs=0.35)
    for utterance in source["utterances"]:
        info = soundfile.info(Path("out", utterance["file"]))
        assert (info.samplerate, info.channels) == (RATE, 1)
        assert 2 < info.duration < 4


@pytest.mark.parametrize("variant", ["u8", "flac24", "integer-scaled", "dc-offset", "muted", "truncated", "ogg"])
def test_locate_is_robust_to_file_formats_and_defects(variant, run_command):
    audio = {"integer-scaled": MIXTURE * 2**31, "dc-offset": MIXTURE + 0.4}.get(variant, MIXTURE * 4)
    if variant == "muted":
        audio[RATE : RATE + 8000] = 0
    file_formats = {"u8": ("a.wav", "PCM_U8"), "flac24": ("Ça.FLAC", "PCM_24"), "ogg": ("a.ogg", "VORBIS")}
    file_name, subtype = file_formats.get(variant, ("a.wav", "FLOAT"))
    soundfile.write(file_name, audio, RATE, subtype)
    if variant == "truncated":
        Path(file_name).write_bytes(Path(file_name).read_bytes()[:-100_001])
    sources = json.loads(run_command("locate", file_name, *ARRAY_OPTION, "--json").stdout)["sources"]
    assert compute_max_error_deg([source["azimuth_deg"] for source in sources], AZIMUTHS_DEG) < 3


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("track", [*ARRAY_OPTION, "-o", "out.wav"]),
        ("locate", ARRAY_OPTION),
        ("separate", [*ARRAY_OPTION, "-o", "out.wav"]),
        ("dereverb", ["-o", "out.wav"]),
        ("check", ARRAY_OPTION),
    ],
    ids=["track", "locate", "separate", "dereverb", "check"],
)
@pytest.mark.parametrize(
    ("content", "rate", "expected_message"),
    [
        pytest.param(b"", 0, "is empty", id="empty file"),
        pytest.param(b"not audio", 0, "cannot be read as audio", id="not audio"),
        pytest.param(None, 0, "No such file", id="missing file"),
        pytest.param(MIXTURE[:0], RATE, "no samples", id="no samples"),
        pytest.param(np.vstack([MIXTURE[:RATE], np.full((1, 4), np.nan)]), RATE, "NaN", id="NaN"),
        pytest.param(MIXTURE[:100], 192_000, "resample", id="sample rate"),
        pytest.param(np.zeros((10, 100)), RATE, "100 channels", id="channel count"),
    ],
)
def test_invalid_recording_is_rejected_without_output(
    command, options, content, rate, expected_message, run_rejected_command
):
    if isinstance(content, bytes):
        Path("invalid.wav").write_bytes(content)
    elif content is not None:
        soundfile.write("invalid.wav", content, rate, "FLOAT")
    paths = set(Path().iterdir())
    assert expected_message in run_rejected_command(command, "invalid.wav", *options)
    assert set(Path().iterdir()) == paths


def test_channel_count_error_names_the_required_firmware(run_rejected_command):
    soundfile.write("mono.wav", MIXTURE[:, 0], RATE)
    assert "6-channel firmware" in run_rejected_command("track", "mono.wav", "--array", "respeaker_usb_v2")


def test_commands_overwrite_neither_their_input_nor_unrelated_files(run_command, run_rejected_command):
    for file_name in ("notes.csv", "song.wav", "report.html"):
        Path(file_name).write_text("user data")
    assert run_command("dereverb", "mix.wav", "-o", "clean.wav", "--order", 2).exit_status == 0
    assert run_command("dereverb", "mix.wav", "-o", "clean.wav", "--stream").exit_status == 0
    contents = read_directory_contents()
    for output_name in ("mix.wav", "notes.csv", "array.yaml"):
        for command in ("track", "train", "noise"):
            run_rejected_command(command, "mix.wav", *ARRAY_OPTION, "-o", output_name)
    for input_name, output_name in (("mix.wav", "mix.wav"), ("mix.wav", "song.wav"), ("clean.wav", "clean.wav")):
        run_rejected_command("dereverb", input_name, "-o", output_name)
    run_rejected_command("separate", "mix.wav", *ARRAY_OPTION, "-o", ".")
    run_rejected_command("track", "mix.wav", *ARRAY_OPTION, "--bag", ".")
    assert read_directory_contents() == contents


def test_batch_continues_after_an_invalid_recording():
    Path("invalid.wav").write_text("not audio")
    soundfile.write("other.flac", MIXTURE, RATE)
    arguments = ["track", "invalid.wav", "other.flac", "mix.wav", *ARRAY_OPTION, "-o", "out"]
    result = subprocess.run([sys.executable, "-m", "bnp_audition", *arguments], capture_output=True, text=True)
    assert result.returncode == 2
    assert "invalid.wav" in result.stderr
    assert sorted(path.name for path in Path("out").iterdir()) == ["mix.csv", "other.csv"]


def test_check_reports_a_dead_microphone_with_status_1(run_command):
    assert "All microphones work" in run_command("check", "mix.wav", *ARRAY_OPTION).stdout
    soundfile.write("dead.wav", MIXTURE * [1, 1, 0, 1], RATE)
    result = run_command("check", "dead.wav", *ARRAY_OPTION)
    assert result.exit_status == 1
    assert "Microphone 2 (counting from 0) is dead" in result.stdout


def test_calibrate_reports_the_rotation_and_the_mirroring(run_command):
    for file_name, azimuth_deg in (("front.wav", 90), ("left.wav", 0)):
        soundfile.write(file_name, simulate_speakers(CIRCULAR_ARRAY_4, [azimuth_deg], duration_s=2)[0], RATE)
    result = run_command("calibrate", "front.wav", "left.wav", *ARRAY_OPTION, "-o", "robot.yaml")
    assert "90°, and the array was mirrored" in result.stderr


def test_importing_the_cli_does_not_import_numpy():
    program = "import sys, bnp_audition.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def read_output_values(path):
    """Return the numbers in the track table or the sound file at `path`, or in all sound files of that directory."""
    if path.is_dir():
        return np.array([read_output_values(file_path) for file_path in sorted(path.glob("*.wav"))])
    return np.loadtxt(path, delimiter=",", skiprows=1) if path.suffix == ".csv" else soundfile.read(path)[0]


@pytest.mark.parametrize(
    ("arguments", "suffix", "unused_modules"),
    [
        (["track", *ARRAY_OPTION], ".csv", ["scipy.signal", "scipy.optimize", "scipy.spatial"]),
        (["dereverb", "--order", "1"], ".wav", ["numba"]),
        (["separate", *ARRAY_OPTION, "--method", "dpar"], "", []),  # its cached kernels must still find BLAS
    ],
    ids=["track", "dereverb", "separate"],
)
def test_cached_run_skips_unused_imports_and_writes_the_same_output(arguments, suffix, unused_modules, run_command):
    expected_path, actual_path = Path(f"expected{suffix}"), Path(f"actual{suffix}")
    assert run_command(*arguments, "mix.wav", "-o", expected_path).exit_status == 0
    program = (
        "import sys; from bnp_audition.cli import main; main(); "
        f"sys.exit(sorted(sys.modules.keys() & {unused_modules}) or 0)"
    )
    command = [sys.executable, "-c", program, *arguments, "mix.wav", "-o", actual_path]
    # Numba caches each copy of the package separately, so the second run must import the same copy as the first.
    environment = os.environ | {"PYTHONPATH": str(Path(bnp_audition.__file__).parents[1])}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert "Compiling" not in result.stderr
    expected = read_output_values(expected_path)
    assert expected.any()
    np.testing.assert_array_equal(read_output_values(actual_path), expected, strict=True)
