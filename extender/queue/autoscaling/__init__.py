"""Asks a cluster autoscaler for the nodes that waiting work needs, and keeps it from removing them."""
