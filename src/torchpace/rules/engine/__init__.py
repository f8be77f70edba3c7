"""What all rules share: the finding, and how findings are gathered and ranked."""
