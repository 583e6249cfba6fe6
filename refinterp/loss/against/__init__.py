"""A model that another tool lowered, as a mixture of it and its original."""
