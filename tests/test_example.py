import runpy
from pathlib import Path

import pytest

from tests.helpers import counted


def test_training_through_pyindex_reaches_the_eager_loss():
    main = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train.py"))["main"]
    with counted() as change:
        expected, actual = main(steps=50)
    assert actual == pytest.approx(expected, rel=1e-2)
    assert actual[-1] < actual[0] / 3
    assert change["launches"] >= 50 * 6
