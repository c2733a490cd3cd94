"""The sound card as a channel."""
