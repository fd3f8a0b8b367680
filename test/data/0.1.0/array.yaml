# bnp_audition array, calibrated
version: 1
microphones:
- [0.0433, 0.025, 0.0]
- [0.0, -0.05, 0.0]
- [-0.0433, 0.025, 0.0]
name: Triangle
channels: [1, 2, 3]
device_channels: 5
playback_channel: 4
sample_rate: 16000
