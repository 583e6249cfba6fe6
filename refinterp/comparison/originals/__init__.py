"""Each kind of original, as a source of the tensors that say what the model means."""
