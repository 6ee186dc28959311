"""Algebra on the sums. Nothing here reads or writes."""
