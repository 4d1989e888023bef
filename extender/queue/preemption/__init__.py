"""Evicts for pods that wait, and holds the room that is freed for them."""
