"""Schemas: to and from feature specs, inference, and files."""
