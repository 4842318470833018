"""Which weights learn, with which optimiser, and how fast."""
