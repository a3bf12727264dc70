"""`ebballoc report`: reading a trace or a snapshot, and showing what its replay found."""
