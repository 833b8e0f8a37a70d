"""Throughput on this machine, as `ocgnn-scale bench` reports it."""
