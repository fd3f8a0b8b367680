"""The `dereverberator` node: subscribes to `audio`, and publishes `dereverberated`."""

from __future__ import annotations

from bnp_audition.dereverberation.online_wpe import OnlineWpe, OnlineWpeSettings
from bnp_audition.messages.conversion import make_audio_message
from bnp_audition.nodes.common.audio_consumer import AudioConsumerNode, AudioStream
from bnp_audition.nodes.common.main import run_node
from bnp_audition.nodes.common.transport import make_message
from bnp_audition.pipeline.dereverberation import make_online_dereverberator
from bnp_audition.utils.array_types import Audio


class DereverberatorNode(AudioConsumerNode):
    """Runs online WPE. The output has the channels, the stamps and the sample counts of the input."""

    def __init__(self) -> None:
        super().__init__("dereverberator")
        self.parameters.declare_settings(OnlineWpeSettings)
        self._dereverberator: OnlineWpe | None = None
        self._published_sample_count = 0
        self._audio_publisher = self.add_output("bnp_audition/AudioFrame", "dereverberated")

    def on_parameters_changed(self, names: set[str]) -> None:
        if "order" in names:
            self.request_restart()
        elif self._dereverberator:
            self._dereverberator.update_settings(self.parameters.get_settings(OnlineWpeSettings))

    def begin_stream(self, stream: AudioStream) -> None:
        self._published_sample_count = 0
        settings = self.parameters.get_settings(OnlineWpeSettings)
        self._dereverberator = make_online_dereverberator(stream.rate, stream.channel_count, settings)

    def process_block(self, stream: AudioStream, block: Audio) -> None:
        assert self._dereverberator is not None
        self._publish_block(stream, self._dereverberator.process(block), last=False)

    def end_stream(self, stream: AudioStream, last: bool) -> None:
        remainder = self._dereverberator.flush() if self._dereverberator else stream.latest_block.audio[:0]
        self._publish_block(stream, remainder, last)
        self._dereverberator = None
        if last:
            self.progress.publish_end()

    def _publish_block(self, stream: AudioStream, block: Audio, last: bool) -> None:
        if len(block) or last:
            header = stream.make_header(self._published_sample_count)
            first_sample = stream.first_sample + self._published_sample_count
            self._audio_publisher.publish(
                make_audio_message(make_message, header, stream.rate, first_sample, block, last)
            )
            self._published_sample_count += len(block)


def main() -> None:
    """Run the node."""
    run_node(DereverberatorNode)
