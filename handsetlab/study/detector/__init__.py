"""Training the handset detector, which may learn from simulated handsets."""
