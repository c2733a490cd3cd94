"""Identifying a twin: alignment, model selection, noise, lines, and the verdict."""
