"""Plans for pods, and the room that is kept for them: statements, trials, victims and reservations."""
