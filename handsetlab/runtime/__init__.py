"""Errors, workers, progress and safe writing: nothing about sound."""
