"""Messages that travel beside observations and actions, with the API of mlagents-envs."""
