"""Benchmarks. `make bench` runs all that need no peer."""
