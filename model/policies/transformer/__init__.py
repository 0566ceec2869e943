"""Pretrained chat models: loading, memory planning, chat templates and merged export."""
