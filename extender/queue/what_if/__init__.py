"""What would happen without some nodes, or with more of them."""
