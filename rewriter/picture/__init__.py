"""Draws a model and a report on it as one HTML page that needs no network."""
