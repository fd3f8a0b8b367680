"""Readers for the file formats that describe a microphone array."""
