"""CSV and its relatives, as people really save them."""
