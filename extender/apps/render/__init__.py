"""Turns a service group into manifests."""
