"""What a network is trained for: the hypersphere, classes, or similarity of neighbours."""
