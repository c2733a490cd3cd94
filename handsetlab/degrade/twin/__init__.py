"""A twin: the fitted model of one real channel, which the `twin` step runs."""
