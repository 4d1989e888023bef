"""Cards that Dynamic Resource Allocation offers: slices, classes, and what claims ask of them."""
