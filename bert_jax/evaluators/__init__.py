"""Scores that need no fine-tuning."""
