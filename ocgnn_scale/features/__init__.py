"""Operators that prepare what the network and the base detectors read."""
