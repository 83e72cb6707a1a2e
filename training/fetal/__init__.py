"""Rebuilds the three fetal models. Their cards give the commands."""
