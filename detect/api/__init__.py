"""Each job, from config to result."""
