"""Calibration signals, the sound card, analysis, fitting and collection."""
