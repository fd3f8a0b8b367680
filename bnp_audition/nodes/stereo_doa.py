"""The `stereo_doa` node: the tracker on two microphones, which are by default the array's first two."""

from __future__ import annotations

from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.tracker import TrackerNode


def main() -> None:
    """Run the node."""
    run_node(lambda: TrackerNode("stereo_doa", default_pair="0,1"))
