"""Written by `make protos`. Do not edit."""
