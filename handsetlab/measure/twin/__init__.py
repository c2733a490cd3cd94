"""Fitting a twin: a model of one real channel, from the same audio before and after it."""
