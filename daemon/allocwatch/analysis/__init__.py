"""Pure functions from recorded data to findings and verdicts: no I/O, no clock."""
