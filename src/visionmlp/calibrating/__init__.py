"""`calibrate`: a model's probabilities and threshold, fitted again to local cases."""
