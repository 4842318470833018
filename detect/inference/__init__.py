"""Using a trained network: loading it, predicting and exporting."""
