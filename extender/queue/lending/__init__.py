"""Lending between teams: whose turn it is to borrow, and how an owner gets its cards back."""
