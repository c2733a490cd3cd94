"""`live`: the microphone through a chain to the headphones."""
