"""Judges a converted model against its original. No runtime takes part."""
