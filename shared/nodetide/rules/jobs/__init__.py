"""Recording which job ran on which machine, and when."""
