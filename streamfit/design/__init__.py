"""What a row means: which columns make which terms, and how a batch becomes a block."""
