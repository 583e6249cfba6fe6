"""Writes each NAME.h5 with Keras 2."""

import sys
from pathlib import Path

from keras_models import seeded

for path in sys.argv[1:]:
    seeded(Path(path).stem).save(path)
