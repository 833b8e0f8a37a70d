"""From the values of the base detectors to scores, flags and explanations."""
