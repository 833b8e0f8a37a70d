"""The encoders on a graph with several relations or node types."""
