"""Typed Kubernetes objects, quantities, and what a pod asks for."""
