"""What a run stores: its folder, checkpoints, logs and analysis."""
