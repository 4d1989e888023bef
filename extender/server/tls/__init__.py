"""The certificate that a replica serves, and where it comes from."""
