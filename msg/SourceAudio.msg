# One chunk of a source's separated audio. The chunks of an utterance are contiguous.
# A message whose source.id is 0 has no samples; with audio.last, it marks the end of the stream.

std_msgs/Header header  # the stamp is the time of the first sample
SourceDirection source
uint32 utterance        # index of the utterance among those of this source, from 0
bool end_of_utterance   # true in the final chunk of the utterance
AudioFrame audio        # mono at 16 kHz; its first_sample is the position in the input stream, converted to that rate
