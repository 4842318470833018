"""From an annotation table to batches: resizing, augmentation and the loader."""
