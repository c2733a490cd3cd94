"""Carbon button or electret? The 1997 paper's handset detector."""
