"""Rounds of timed calls, and their statistics."""
