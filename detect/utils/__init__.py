"""Files, images, drawing and the terminal. Nothing here knows about detection models."""
