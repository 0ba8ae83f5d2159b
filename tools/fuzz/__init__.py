"""`toroid-fuzz`: random programs, judged against bounds that are derived from each program."""
