"""`check`: finds the faults in a game that would spoil training."""
