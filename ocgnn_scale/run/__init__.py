"""A training run as the command makes it: its folder, its metrics and its report."""
