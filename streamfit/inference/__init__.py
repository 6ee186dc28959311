"""What the estimates are worth: tests, intervals, fit statistics and rounding error."""
