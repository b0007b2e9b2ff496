"""Strategies, and the feeds that give each replica its part of each batch."""
