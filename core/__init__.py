"""What all the other packages share: ops, cases, records, units and errors. Nothing here loads torch."""
