"""From a trained network to scores: exact inference, views, calibration, explanations and metrics."""
