"""Fitting FIR filters to recorded sweeps."""
