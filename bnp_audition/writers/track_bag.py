"""Writing tracks to a bag, as the messages that the `tracker` and `visualizer` nodes would publish."""

from __future__ import annotations

import math

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import TrackerUpdate
from bnp_audition.messages.conversion import NS_PER_S, make_header, make_update_message
from bnp_audition.readers.recording import Recording
from bnp_audition.visualization.markers import MARKER_PERIOD_S, MarkerBuilder
from bnp_audition.writers.bag import BagWriter


class TrackBagWriter:
    """Writes the topics `/sources` and `/markers`.

    Args:
        bag: The output bag.
        recording: The input. Its stamps and frame id are used, so the output can be played together with its bag.
        array: The microphone array to show in the markers.
    """

    def __init__(self, bag: BagWriter, recording: Recording, array: MicrophoneArray) -> None:
        self._bag = bag
        self._recording = recording
        self._marker_builder = MarkerBuilder(bag.make_message, array)
        self._last_marker_time_s = -math.inf

    def write_update(self, update: TrackerUpdate, rate: int) -> None:
        """Write `update`, from a tracker at a sample rate of `rate` Hz, and its markers if they are due."""
        stamp_ns = self._recording.start_ns + update.sample * NS_PER_S // rate
        header = make_header(self._bag.make_message, stamp_ns, self._recording.frame_id)
        self._bag.write("/sources", stamp_ns, make_update_message(self._bag.make_message, header, rate, update))
        time_s = update.sample / rate
        if time_s >= self._last_marker_time_s + MARKER_PERIOD_S:
            self._last_marker_time_s = time_s
            self._bag.write("/markers", stamp_ns, self._marker_builder.build_markers(header, update.sources))
