"""Front end, Gaussian mixtures, scoring and metrics."""
