"""The Python interface. The package's top level exports all of it."""
