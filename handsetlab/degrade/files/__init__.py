"""Sending files and whole corpora through a chain."""
