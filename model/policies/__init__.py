"""Policies: a base model with its renderer, of which each version is a LoRA adapter."""
