"""`study compensation`: remedies on matched and mismatched handsets."""
