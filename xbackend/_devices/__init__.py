"""Finds devices, and resolves selectors to them."""
