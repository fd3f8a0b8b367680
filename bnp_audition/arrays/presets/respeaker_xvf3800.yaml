# Requires the 6-channel firmware, whose channels 0 and 1 are processed audio. Geometry from the manufacturer's documentation.
name: ReSpeaker XVF3800 USB 4-Mic Array
microphones:
  - [0.033, -0.033, 0]
  - [0.033, 0.033, 0]
  - [-0.033, 0.033, 0]
  - [-0.033, -0.033, 0]
channels: [2, 3, 4, 5]
device_channels: 6
sample_rate: 16000
unverified: Positions, and that the raw channels follow the chip's order; newer firmware can reroute them.
