"""Decides whether all of an app would run."""
