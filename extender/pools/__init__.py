"""Resource pools: claim ordering, which is pure, and the controller around it."""
