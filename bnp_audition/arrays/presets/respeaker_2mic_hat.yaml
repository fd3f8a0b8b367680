# Spacing from voice-engine's doa_respeaker_2mic_hat.py.
name: ReSpeaker 2-Mics Pi HAT
microphones:
  - [0, 0.029, 0]
  - [0, -0.029, 0]
sample_rate: 16000
unverified: The spacing, and which side channel 0 is on.
