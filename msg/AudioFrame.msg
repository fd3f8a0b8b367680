# One block of a multichannel audio stream.

std_msgs/Header header  # the stamp is the time of the first sample
uint32 sample_rate      # in Hz
uint16 channels         # the channel count
uint64 first_sample     # index of the first sample, from the start of the stream; a jump marks lost audio
float32[] data          # interleaved samples, full scale -1 to 1
bool last               # true in the final message of the stream
