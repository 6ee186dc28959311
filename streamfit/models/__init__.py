"""Each estimator as two halves: a pass that makes sums, and the algebra that finishes them."""
