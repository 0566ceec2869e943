"""Reward signals: the preference model, toxicity, implicit feedback and the offline rewards."""
