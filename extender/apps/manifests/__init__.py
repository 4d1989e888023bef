"""Reads an app's manifests into workloads."""
