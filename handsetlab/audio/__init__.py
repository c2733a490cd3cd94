"""Audio, reading and writing, levels, resampling, filtering and spectra."""

import numpy

# glibc hands freed arrays back to the kernel, and faulting them in again for each utterance doubles
# the cost of a chain. It keeps blocks up to the largest yet freed (mallopt(3), M_MMAP_THRESHOLD),
# so one large block is freed here. It is never touched, and costs nothing on other systems.
numpy.empty(30 << 20, numpy.uint8)
