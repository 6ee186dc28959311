"""What is kept of the rows: sums that merge in any order."""
