"""One module for each RL library, each with `make(build, **options)`."""
