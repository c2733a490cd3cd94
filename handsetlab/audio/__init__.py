"""Audio, reading and writing, levels, resampling, filtering and spectra."""
