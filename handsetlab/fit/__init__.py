"""From recordings to a chain: filters from sweeps, and twins from pairs or from the bench."""
