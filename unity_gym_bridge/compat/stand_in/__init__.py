"""What `install` makes importable as `mlagents_envs`."""
