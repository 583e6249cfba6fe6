"""Loading, validation, inputs and tensor files."""
