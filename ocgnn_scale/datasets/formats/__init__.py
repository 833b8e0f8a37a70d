"""A module for each file format of whole graphs."""
