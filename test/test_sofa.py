"""Reading SOFA (AES69) files."""

import importlib
import os

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_4, RATE, compute_max_error_deg, get_azimuths_deg, simulate_speakers

from bnp_audition import api
from bnp_audition.arrays.formats.impulse_responses import MAX_DIRECTIONS
from bnp_audition.simulation.free_field import make_stereo_array, simulate_plane_wave
from bnp_audition.utils.angles import make_unit_vectors

netcdf = importlib.import_module("netCDF4") if os.environ.get("CI") else pytest.importorskip("netCDF4")

AZIMUTHS_DEG = np.arange(0, 360, 10)
EARS = make_stereo_array(0.16)


def make_variables(array=CIRCULAR_ARRAY_4):
    """Return the variables of a valid file: for each name, the values and the coordinate system if there is one."""
    responses = [simulate_plane_wave(np.eye(128)[50], array, RATE, azimuth_deg).T for azimuth_deg in AZIMUTHS_DEG]
    return {
        "Data.IR": (responses, None),
        "Data.SamplingRate": ([RATE], None),
        "SourcePosition": ([[azimuth_deg, 0, 1.5] for azimuth_deg in AZIMUTHS_DEG], "spherical"),
        "ReceiverPosition": (array.positions[..., None], "cartesian"),
    }


def write_sofa(directory, variables, convention="GeneralFIR", data_type="FIR"):
    path = directory / "head.SOFA"
    with netcdf.Dataset(path, "w") as dataset:
        dataset.setncatts({"Conventions": "SOFA", "SOFAConventions": convention, "DataType": data_type})
        for name, (values, coordinate_type) in variables.items():
            dimensions = [dataset.createDimension(f"{name}{axis}", size) for axis, size in enumerate(np.shape(values))]
            variable = dataset.createVariable(name, "f8", dimensions)
            variable[:] = values
            if coordinate_type:
                variable.Type = coordinate_type
    return path


def assert_speakers_are_located(path, array=CIRCULAR_ARRAY_4):
    sources = api.locate(simulate_speakers(array, [50, -20], duration_s=3)[0], path, rate=RATE).sources
    assert compute_max_error_deg(get_azimuths_deg(sources), [50, -20]) < 2


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"SourcePosition": (2 * make_unit_vectors(AZIMUTHS_DEG), "cartesian")},
        {"ReceiverPosition": (np.zeros((4, 3, 1)), "cartesian")},
        {
            "SourcePosition": ([[3, 2, 1.2]], "cartesian"),
            "ListenerPosition": ([[1, 2, 1.2]], "cartesian"),
            "ListenerView": ([[-azimuth_deg, 0, 1] for azimuth_deg in AZIMUTHS_DEG], "spherical"),
            "ListenerUp": ([[0, 90, 1]], None),
        },
        {
            "Data.IR": (np.tile(np.eye(128)[50], (len(AZIMUTHS_DEG), 4, 1)), None),
            "Data.Delay": (9 - make_unit_vectors(AZIMUTHS_DEG) @ CIRCULAR_ARRAY_4.positions.T * RATE / 343, None),
        },
    ],
    ids=["spherical", "cartesian", "placeholder-receivers", "rotating-listener", "separate-delays"],
)
def test_equivalent_files_locate_speakers_without_a_warning(overrides, tmp_path, caplog):
    assert_speakers_are_located(write_sofa(tmp_path, make_variables() | overrides))
    assert not caplog.text


@pytest.mark.parametrize(("array", "convention"), [(CIRCULAR_ARRAY_4, "GeneralFIR"), (EARS, "SimpleFreeFieldHRIR")])
def test_clockwise_azimuths_are_negated_with_a_warning(array, convention, tmp_path, caplog):
    clockwise = {"SourcePosition": ([[-azimuth_deg, 0, 1.5] for azimuth_deg in AZIMUTHS_DEG], "spherical")}
    assert_speakers_are_located(write_sofa(tmp_path, make_variables(array) | clockwise, convention), array)
    assert "clockwise" in caplog.text


def test_exchanged_ear_positions_are_ignored_with_a_warning(tmp_path, caplog):
    variables = make_variables(EARS) | {"ReceiverPosition": (EARS.positions[::-1, :, None], "cartesian")}
    assert_speakers_are_located(write_sofa(tmp_path, variables, "SimpleFreeFieldHRIR"), EARS)
    assert "`ReceiverPosition` contradicts" in caplog.text


def test_dense_grid_is_thinned(tmp_path):
    directions = make_unit_vectors(*np.meshgrid(np.arange(0, 360, 3), np.arange(-40, 60, 2))).reshape(-1, 3)
    variables = make_variables(EARS) | {
        "Data.IR": (np.tile(np.eye(16)[4], (len(directions), 2, 1)), None),
        "Data.Delay": (-directions @ EARS.positions.T * RATE / 343, None),
        "SourcePosition": (directions, "cartesian"),
    }
    array = api.load_array(write_sofa(tmp_path, variables))
    assert MAX_DIRECTIONS / 2 < len(array.transfer_functions.directions) <= MAX_DIRECTIONS < len(directions)
    np.testing.assert_allclose(array.positions, EARS.positions, atol=0.002)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"Data.IR": (np.ones((3, 17, 8)), None)}, "17 receivers"),
        ({"Data.IR": (np.full((36, 4, 8), np.nan), None)}, "not finite"),
        ({"Data.IR": (np.zeros((36, 4, 8)), None)}, "Measurement 0 has a silent channel"),
        ({"Data.IR": (np.ones((36, 4)), None)}, "not a valid SOFA file"),
        ({"Data.SamplingRate": ([0], None)}, "sample rate is 0 Hz"),
        ({"SourcePosition": (np.ones((5, 3)), "cartesian")}, "not a valid SOFA file"),
        ({"SourcePosition": (np.zeros((36, 3)), "cartesian")}, "a source is at the listener"),
        ({"SourcePosition": (np.ones((36, 3)), "cartesian")}, "do not span"),
    ],
    ids=range(8),
)
def test_invalid_variable_is_rejected(overrides, expected_message, tmp_path):
    with pytest.raises(api.InputError, match=expected_message):
        api.load_array(write_sofa(tmp_path, make_variables() | overrides))


def test_unsupported_oversized_and_truncated_files_are_rejected(tmp_path):
    with pytest.raises(api.InputError, match="`DataType` is 'SOS'"):
        api.load_array(write_sofa(tmp_path, make_variables(), data_type="SOS"))
    path = write_sofa(tmp_path, {})
    with pytest.raises(api.InputError, match=r"no `Data\.IR`"):
        api.load_array(path)
    with netcdf.Dataset(path, "a") as dataset:
        dataset.createVariable("Data.IR", "f8", [dataset.createDimension(name, 4096) for name in "MRN"], zlib=True)
    with pytest.raises(api.InputError, match="over the limit"):
        api.load_array(path)
    for content in (write_sofa(tmp_path, make_variables()).read_bytes()[:5000], b"text", b""):
        path.write_bytes(content)
        with pytest.raises(api.InputError, match="not a valid SOFA file"):
            api.load_array(path)
