"""The ROS 2 nodes, which add parameters and topics to the pipeline. Only this package imports ROS."""

import importlib
import os
import signal
from pathlib import Path

from bnp_audition.utils.blas_threads import limit_blas_threads

FAST_DDS_PROFILE_VARIABLES = dict.fromkeys(
    ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"), str(Path(__file__).with_name("fastdds.xml"))
)
"""The environment variables that select our Fast DDS profile, which shortens discovery."""


def start_node(module_name: str) -> None:
    """Run the node in the module `module_name`. This is the entry point of each node's executable."""
    limit_blas_threads()
    has_own_profile = any(map(os.environ.get, FAST_DDS_PROFILE_VARIABLES)) or any(
        Path().glob("DEFAULT_FAST*_PROFILES.xml")
    )
    if not has_own_profile:
        os.environ.update(FAST_DDS_PROFILE_VARIABLES)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: os._exit(0))  # an import could wrap or discard a SystemExit
    importlib.import_module(f"{__name__}.{module_name}").main()
