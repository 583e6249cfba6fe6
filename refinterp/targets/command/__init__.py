"""A runtime that is a program: it is given a folder with a model and inputs, and writes the outputs."""
