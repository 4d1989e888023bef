"""Packing experiments: a trace of pods, run through the scheduler in memory."""
