"""Workflows, their runner and their messages, under Forge's names."""
