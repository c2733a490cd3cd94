"""Channels from real calls, with no clean copies of them."""
