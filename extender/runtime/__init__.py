"""Wires a cluster to the ledger, and owns the background tasks."""
