"""Classifies a user's message as a crisis, pure abuse, or neither."""
