"""The container of saved files."""
