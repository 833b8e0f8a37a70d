"""An encoder with its loss, as an operator: one-class, classification, or similarity of neighbours."""
