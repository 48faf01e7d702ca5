"""Clouds for tests. Nothing here reaches beyond loopback."""
