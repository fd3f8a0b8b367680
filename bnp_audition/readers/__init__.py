"""Readers for sound files, bags and odometry tables."""
