"""Whole apps: admission, reservations, the verdict after the yes, stop and resume, and rendering."""
