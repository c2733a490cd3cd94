"""Simulated devices that share no code with handsetlab. None is a measurement."""
