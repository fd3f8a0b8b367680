"""Reading odometry tables, and the motion that odometry and a gyroscope imply."""

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_4, RATE

from bnp_audition import api
from bnp_audition.readers.odometry import read_odometry

VALID_TABLE = "time,x,y,yaw_deg\n0,0,0,0\n0.5,1.25,-2,90\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_TABLE.replace("\n", "\r\n"),
        VALID_TABLE.replace(",", ";").replace(".", ","),
        VALID_TABLE.replace(",", "\t"),
        "Run 3\n\n# " + VALID_TABLE.upper().replace(",", ", ") + ",,,\n\n",
        '"yaw_deg","note","time","x","y"\n0,"a, b",0,0,0\n90,,"0,5","1,25",−2\n',
    ],
    ids=["bom and crlf", "decimal comma", "tabs", "title and commented header", "quoted and reordered"],
)
def test_read_odometry_accepts_csv_dialect(text, tmp_path):
    (tmp_path / "odom.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(read_odometry(tmp_path / "odom.csv"), [[0, 0, 0, 0], [0.5, 1.25, -2, 90]])


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (VALID_TABLE.replace("yaw_deg", "yaw"), "no header"),
        (VALID_TABLE.replace(".", ","), "Line 3 .* 6 fields"),
        (VALID_TABLE.replace("0.5", "#N/A"), "Line 3 .* for time"),
        (VALID_TABLE.replace("-2", '"1,234"'), "Line 3 .* for y"),
        (VALID_TABLE.replace("-2", "nan"), "Line 3 .* for y"),
        (VALID_TABLE.replace("\n0", "\n1700000000"), "from the recording's start"),
        ("time,x,y,yaw_deg\n" + "".join(f"{20 * index},0,0,0\n" for index in range(50)), "milliseconds"),
        ("time,x,y,yaw_deg\n", "two or more"),
    ],
    ids=["header", "field count", "text", "thousands separator", "nan", "epoch times", "milliseconds", "no rows"],
)
def test_invalid_table_is_rejected(text, expected_error, tmp_path):
    (tmp_path / "odom.csv").write_text(text)
    with pytest.raises(api.InputError, match=expected_error):
        api.track(np.zeros((RATE, 4)), CIRCULAR_ARRAY_4, rate=RATE, robot=api.Robot(tmp_path / "odom.csv"))


def test_gyroscope_and_odometry_give_same_rotation_despite_odometry_reset():
    odometry_motion = api.RobotMotion()
    gyroscope_motion = api.RobotMotion()
    for time_s in np.arange(0, 2, 0.01):
        reset_offset = 2 if time_s > 1.5 else 0
        odometry_motion.add_pose(time_s, 0, 0, 3 + 0.5 * time_s + reset_offset)
        gyroscope_motion.add_yaw_rate(time_s, 0.5)
    for motion in (odometry_motion, gyroscope_motion):
        np.testing.assert_allclose(motion.compute_increments(np.array([0, 1, 1.9]))[:, 2], [0.5, 0.45], atol=0.01)
