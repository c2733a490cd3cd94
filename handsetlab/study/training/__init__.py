"""Training the models that learn from simulated handsets."""
