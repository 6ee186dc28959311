"""Running a pass over a source: threads, memory and progress."""
