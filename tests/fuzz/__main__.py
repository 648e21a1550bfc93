"""Search for longer than CI does: `python -m tests.fuzz MODULE TEST [libFuzzer's options]`. Needs atheris.

Coverage guides the bytes from which Hypothesis draws the test's arguments.
"""

import sys
import warnings
from importlib import import_module

import atheris

if __name__ == "__main__":
    command, module, name, *options = sys.argv
    with atheris.instrument_imports(include=["dalgo"], exclude=["dalgo.numerics"]):
        test = getattr(import_module(f"tests.fuzz.{module}"), name)
    warnings.simplefilter("error")
    atheris.Setup([command, "-timeout=30", "-len_control=0", *options], test.hypothesis.fuzz_one_input)
    atheris.Fuzz()
