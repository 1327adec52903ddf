"""The ML-Agents wire protocol, without I/O. Version differences end here."""
