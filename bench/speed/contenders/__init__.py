"""One module for each way of doing the work. Each has `task(work, form)`, and runs in its own environment.

Only `ours` may import ocgnn_scale, which the peers' environments do not have.
"""
