"""A float32 model in float16 or bfloat16: its simulation, and the mixed model itself."""
