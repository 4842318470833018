"""Data sets: readers that fill one annotation table, and the batches made from it."""
