"""The line of waiting GPU work: its order, and the room that is kept for the first in it."""
