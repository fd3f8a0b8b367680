# One tracker update: the sound sources at one time.

std_msgs/Header header  # the stamp is the time of `sample`; directions are relative to frame_id
uint64 sample           # position in `audio` up to which the tracker has processed, counted like its first_sample
SourceDirection[] sources
uint32 sample_rate      # sample rate of `audio`, in Hz
uint16[] left_out       # indices, from 0, of the microphones currently excluded as faulty
bool last               # true in the final message of the stream
