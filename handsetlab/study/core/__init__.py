"""What the studies share: hearing, enrolling, scoring and counting."""
