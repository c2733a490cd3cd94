"""`robust`: a recogniser that holds up when the handset changes."""
