"""`python -m unity_gym_bridge` is the `ugb` command."""

from unity_gym_bridge.cli import main

if __name__ == "__main__":
    main()
