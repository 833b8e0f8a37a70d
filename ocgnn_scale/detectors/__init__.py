"""Base detectors, a file each. Every one gives each node a value, and higher is more anomalous."""
