"""Loading arrays from presets, YAML files, ODAS configurations, HARK archives and impulse responses."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scenes import (
    CIRCULAR_ARRAY_4,
    RATE,
    add_noise,
    compute_max_error_deg,
    get_azimuths_deg,
    sample_complex_normal,
    simulate_speakers,
)
from scipy.signal import fftconvolve

from bnp_audition import api
from bnp_audition.arrays.formats.array_file import list_preset_names
from bnp_audition.arrays.transfer_functions import MeasuredTransferFunctions, normalize_corrections
from bnp_audition.simulation.free_field import make_circular_array, simulate_plane_wave
from bnp_audition.simulation.signals import load_speech
from bnp_audition.utils.angles import make_unit_vectors

VALID_YAML = "microphones: [[0.032, 0, 0], [0, 0.032, 0], [-0.032, 0, 0], [0, -0.032, 0]]\nchannels: [1, 2, 3, 4]\n"
ODAS_CONFIG = """raw: { fS = 16000; nBits = 16; nChannels = 6; }  # a comment
mapping: { map: (2, 3, 0, 5); }
general: { mics = ({ mu = (+0.032, 0, 1E-20); }, { mu = (0, 0.032, 0); }, { mu = (1, 1, 1); },
  { mu = (0, -0.032, 0) }); }
"""


def simulate_impulse_responses(azimuth_deg):
    """Return the responses of `CIRCULAR_ARRAY_4` with gain and delay mismatches, which no geometry can describe."""
    responses = simulate_plane_wave(np.eye(512)[100], CIRCULAR_ARRAY_4, RATE, azimuth_deg) * [1, 0.5, 1, 2]
    responses[:, 2] = np.roll(responses[:, 2], 2)
    return responses


def assert_measured_responses_are_used(array_path):
    expected_deg = [33, -118]
    mixture = sum(
        fftconvolve(load_speech(index, 4, RATE)[:, None], simulate_impulse_responses(azimuth_deg), axes=0)
        for index, azimuth_deg in enumerate(expected_deg)
    )
    sources = api.locate(add_noise(mixture, CIRCULAR_ARRAY_4, snr_db=40), array_path, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), expected_deg) < 2
    np.testing.assert_allclose(api.load_array(array_path).positions, CIRCULAR_ARRAY_4.positions, atol=0.002)


@pytest.mark.parametrize("name", list_preset_names())
def test_preset_locates_speaker_in_both_channel_layouts_and_is_listed_as_unverified(name, run_command):
    array = api.load_array(name)
    microphone_audio = simulate_speakers(array, [35], duration_s=2)[0]
    device_audio = np.zeros((len(microphone_audio), array.capture_channel_count), np.float32)
    device_audio[:, array.channels or slice(None)] = microphone_audio
    for audio in (device_audio, microphone_audio):
        assert get_azimuths_deg(api.locate(audio, name, rate=RATE).sources) == pytest.approx([35], abs=2)
    assert "Not verified on hardware" in run_command("arrays", name).stdout


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(VALID_YAML.replace("\n", "\r\n").encode("utf-8-sig"), id="bom-and-crlf"),
        pytest.param(VALID_YAML.encode("utf-16"), id="utf-16"),
        pytest.param(VALID_YAML.replace("0.032", "3.2e-2").encode(), id="scientific-notation"),
        pytest.param(f"---\n# à gauche\n{VALID_YAML}\n\n".encode(), id="document-marker-and-comment"),
        pytest.param(
            b'{"microphones": [[0.032,0,0],[0,0.032,0],[-0.032,0,0],[0,-0.032,0]], "channels": ["1",2,3,4]}', id="json"
        ),
    ],
)
def test_load_array_accepts_equivalent_encodings_and_notations(content, tmp_path):
    path = tmp_path / "Réseau.YML"
    path.write_bytes(content)
    array = api.load_array(path)
    np.testing.assert_allclose(array.positions, CIRCULAR_ARRAY_4.positions, atol=1e-12)
    assert array.channels == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (VALID_YAML.replace("0.032", "32"), "millimeters"),
        (VALID_YAML.replace("[0, 0.032, 0]", "[0.032, 0, 0]"), "same position"),
        (VALID_YAML.replace("0.032", "0,032"), "decimal points"),
        (VALID_YAML.replace("channels", "chanels"), "unknown key"),
        (VALID_YAML.replace("[1, 2, 3, 4]", "[1, 2, 3]"), "does not match"),
        (VALID_YAML + "version: 3\n", "upgrade"),
        (VALID_YAML + "playback_channel: 2\n", "must not be one"),
        (VALID_YAML + VALID_YAML, "duplicate key"),
        ("", "no `microphones`"),
        ("#" * 2**21, "over 1 MB"),
        (VALID_YAML + "sample_rate: [[16000]]\n", r"`sample_rate` has the value \[\[\.\.\.\]\]; write an integer"),
    ],
    ids=range(11),  # the messages would appear in tmp_path, and so in every error
)
def test_load_array_rejects_invalid_file_and_names_the_cause(content, expected_message, tmp_path):
    path = tmp_path / "array.yaml"
    path.write_text(content)
    with pytest.raises(api.InputError, match=expected_message):
        api.load_array(path)


def test_load_array_reads_valid_odas_config_and_rejects_invalid_ones(tmp_path):
    path = tmp_path / "odas.CFG"
    path.write_text(ODAS_CONFIG)
    array = api.load_array(path)
    assert (array.channels, array.device_channels, array.sample_rate) == ((1, 2, 4), 6, 16_000)
    np.testing.assert_allclose(array.positions, CIRCULAR_ARRAY_4.positions[[0, 1, 3]], atol=1e-12)
    for invalid_config in (ODAS_CONFIG[:60], ODAS_CONFIG.replace("mapping", "other"), '@include "x"\n'):
        path.write_text(invalid_config)
        with pytest.raises(api.InputError, match=r"odas\.CFG"):
            api.load_array(path)


def test_load_array_reads_directory_of_impulse_responses(tmp_path):
    for azimuth_deg in range(-180, 180, 10):
        soundfile.write(tmp_path / f"az{azimuth_deg}.wav", simulate_impulse_responses(azimuth_deg), RATE, "FLOAT")
    assert_measured_responses_are_used(tmp_path)


def test_load_array_reads_hark_archive(tmp_path):
    azimuths_deg = np.arange(0, 360, 10)
    source_positions = 1.5 * make_unit_vectors(azimuths_deg)
    elements = "".join(f'<position id="{n}" x="{x}" y="{y}" z="{z}"/>' for n, (x, y, z) in enumerate(source_positions))
    header = b"HARK1.3".ljust(32) + b"complex".ljust(32) + np.array([2, 4, 257], "<i4").tobytes()
    path = tmp_path / "tf.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("transferFunction/source.xml", f"<hark_xml><positions>{elements}</positions></hark_xml>")
        for index, azimuth_deg in enumerate(azimuths_deg):
            matrix = np.fft.rfft(simulate_impulse_responses(azimuth_deg), axis=0).T.astype("<c8")
            archive.writestr(f"transferFunction/separation/tf{index:05d}.mat", header + matrix.tobytes())
    assert_measured_responses_are_used(path)


def test_load_array_rejects_oversized_or_invalid_zip_before_extracting_it(tmp_path):
    path = tmp_path / "tf.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a", "a")
        archive.filelist[0].file_size = 2**31
    with pytest.raises(api.InputError, match="over 512 MB"):
        api.load_array(path)
    path.write_text("text")
    with pytest.raises(api.InputError, match="not a valid HARK"):
        api.load_array(path)


def test_speed_of_sound_in_the_array_file_corrects_the_azimuth_in_cold_air(tmp_path):
    positions = [[0, y, 0] for y in (-0.06, -0.02, 0.02, 0.06)]
    cold_array = api.MicrophoneArray(np.array(positions), speed_of_sound=325.0)
    (tmp_path / "cold.yaml").write_text(api.array_to_yaml(cold_array))
    audio, _ = simulate_speakers(cold_array, [68])
    assert api.locate(audio, tmp_path / "cold.yaml", rate=RATE).sources[0].azimuth_deg == pytest.approx(68, abs=1.5)
    assert api.locate(audio, api.MicrophoneArray(np.array(positions)), rate=RATE).sources[0].azimuth_deg > 74


@pytest.mark.parametrize("text", ["1235", "nan", "343 m/s", "[343]"])
def test_invalid_speed_of_sound_is_rejected(text, tmp_path):
    (tmp_path / "array.yaml").write_text(f"microphones: [[0, 0, 0], [0, 0.1, 0]]\nspeed_of_sound: {text}")
    with pytest.raises(api.InputError, match="speed_of_sound"):
        api.load_array(tmp_path / "array.yaml")


def make_measured_array(direction_count=8, bin_count=40, microphone_count=4):
    ratios = sample_complex_normal(np.random.default_rng(0), direction_count, bin_count, microphone_count)
    directions = make_unit_vectors(np.linspace(0, 360, direction_count, endpoint=False))
    measured = MeasuredTransferFunctions(directions, np.linspace(0, 8000, bin_count), normalize_corrections(ratios))
    return replace(make_circular_array(microphone_count, 0.1), transfer_functions=measured)


@pytest.mark.parametrize(("shape", "expected_step"), [((8, 40, 4), 1), ((144, 64, 16), 1), ((360, 257, 8), 5)])
def test_transfer_functions_are_saved_as_version_2_within_the_size_limit(shape, expected_step, tmp_path):
    array = make_measured_array(*shape)
    text = api.array_to_yaml(array)
    (tmp_path / "array.yaml").write_text(text)
    loaded, expected = api.load_array(tmp_path / "array.yaml").transfer_functions, array.transfer_functions
    np.testing.assert_allclose(loaded.corrections, expected.corrections[:, ::expected_step], atol=2e-3)
    np.testing.assert_allclose(loaded.frequencies, expected.frequencies[::expected_step], atol=1e-3)
    np.testing.assert_allclose(loaded.directions, expected.directions, atol=1e-6)
    assert "\nversion: 2\n" in text
    assert "\nversion: 1\n" in api.array_to_yaml(replace(array, transfer_functions=None))


def test_transfer_functions_that_cannot_fit_an_array_file_are_rejected():
    with pytest.raises(api.InputError, match="exceed the 1 MB"):
        api.array_to_yaml(make_measured_array(1000, 40, 8))


@pytest.mark.parametrize(
    ("modify_text", "expected_message"),
    [
        (lambda text: text[:-1000], "truncated"),
        (lambda text: text.replace("- [0.1, 0.0, 0.0]\n", ""), "not for the 3 microphones"),
        (lambda text: text.replace("corrections: ", "corrections: é"), "not base64"),
        (lambda text: text.replace("frequencies:", "bins:"), "exactly the keys"),
        (lambda text: text[:-801] + "A" * 400 + text[-401:], "out of range"),
    ],
    ids=range(5),
)
def test_damaged_transfer_functions_are_rejected(modify_text, expected_message, tmp_path):
    (tmp_path / "array.yaml").write_text(modify_text(api.array_to_yaml(make_measured_array())), "utf-8")
    with pytest.raises(api.InputError, match=expected_message):
        api.load_array(tmp_path / "array.yaml")
