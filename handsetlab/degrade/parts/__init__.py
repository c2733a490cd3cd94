"""What steps are built from: noises, curves, concealment and the files that they read."""
