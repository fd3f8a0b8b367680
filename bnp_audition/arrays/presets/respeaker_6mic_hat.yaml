# Channels 6 and 7 carry the playback signal. Geometry from ODAS's respeaker_6_mic_array.cfg.
name: ReSpeaker 6-Mic Circular Array for Raspberry Pi
microphones:
  - [-0.0232, 0.0401, 0]
  - [-0.0463, 0, 0]
  - [-0.0232, -0.0401, 0]
  - [0.0232, -0.0401, 0]
  - [0.0463, 0, 0]
  - [0.0232, 0.0401, 0]
channels: [0, 1, 2, 3, 4, 5]
device_channels: 8
playback_channel: 6
channels_rotate: true
sample_rate: 16000
unverified: Positions, channel order and the playback channel.
