"""What fastfit says about a cluster. Nothing here holds room or writes."""
