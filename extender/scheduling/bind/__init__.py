"""Bind: the last check of a node, the node lock, and the Binding."""
