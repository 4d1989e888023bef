"""Pods that wait: retries and preemption."""
