"""The built-in steps. Every module here is found and imported when a chain is read."""
