"""How far honest rounding can move a result: the rules that operators share, and the twin that measures the rest."""
