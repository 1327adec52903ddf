"""What `build` means, one player, and the loop over many."""
