"""Who had how many cards for how long, and what they do with them."""
