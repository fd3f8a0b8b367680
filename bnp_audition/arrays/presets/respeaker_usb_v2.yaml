# Requires the 6-channel firmware, whose channel 0 is processed audio. Geometry from BrownsugarZeer/Multi_SSL.
name: ReSpeaker USB Mic Array v2.0
microphones:
  - [0.02285, 0.02285, 0]
  - [-0.02285, 0.02285, 0]
  - [-0.02285, -0.02285, 0]
  - [0.02285, -0.02285, 0]
channels: [1, 2, 3, 4]
device_channels: 6
playback_channel: 5
sample_rate: 16000
unverified: The playback channel. The positions agree with real recordings.
