"""Speech codecs: what each one is, and the round trip that keeps length and timing."""
