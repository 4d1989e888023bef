"""Moves running pods, so that scattered room comes together for work that waits."""
