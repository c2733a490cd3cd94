"""The lists of a corpus, rewritten so that they lead to the degraded audio."""
