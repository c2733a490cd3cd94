"""Experiments: the only place where degrading and recognising meet."""
