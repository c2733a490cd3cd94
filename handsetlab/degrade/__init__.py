"""Steps, chains and presets."""
