"""Speed beside the peers. rows.py lists what is timed, and contenders/ how each library does it."""
