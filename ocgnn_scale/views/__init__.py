"""The default recipe's statistics: prepared features, views of a node, their weights, and p-values.

Each statistic is a named tuple of tensors. It is fitted once, on a bounded sample of rows, and then applied
unchanged to any graph, a chunk of rows at a time.
"""
