"""The job that `allocwatch demo` runs. It knows nothing of allocwatch."""
