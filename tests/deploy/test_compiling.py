import os
import subprocess
import sys

import numba
import pytest

from dalgo.algorithms.catalogue import ALGORITHMS
from dalgo.algorithms.rehearsal import rehearsals
from dalgo.cli.compiling import compile_kernels
from dalgo.errors import DalgoError
from dalgo.numerics import compiler, hashing

CALL = """
from dalgo.numerics import randomness
randomness.row_uniforms(1, 0, 1)
stats = [each.stats for each in vars(randomness).values() if hasattr(each, "stats") and each.stats.cache_path]
print(sum(len(each.cache_hits) for each in stats), sum(len(each.cache_misses) for each in stats))
"""


def test_every_algorithm_has_a_valid_rehearsal_in_both_precisions():
    for name in ALGORITHMS:
        planned = list(rehearsals(name))
        assert {str(each.rows.schema.field("a").type) for each in planned} == {"float", "double"}
        for model, rows, options in planned[: len(planned) // 2]:
            model.outline(rows.schema, options)


def test_the_command_compiles_and_says_where(capsys):
    compile_kernels(["gaussian_nb"])
    assert f"1 algorithm are in {compiler.cache_root()}" in capsys.readouterr().out
    assert hashing._find.signatures


def test_the_command_refuses_a_wrong_name_and_having_nowhere_to_write(capsys, monkeypatch):
    with pytest.raises(SystemExit, match="2"):
        compile_kernels(["kmean"])
    assert "Did you mean 'kmeans'" in capsys.readouterr().err
    monkeypatch.setattr("dalgo.cli.compiling.cache_root", lambda: None)
    with pytest.raises(SystemExit, match="1"):
        compile_kernels(["kmeans"])
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_still_used(tmp_path):
    # Root writes anywhere unless it gives that up.
    plain = [] if os.geteuid() else ["setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-all"]
    places = {"NUMBA_CACHE_DIR": str(tmp_path / "image"), "XDG_CACHE_HOME": str(tmp_path / "own")}

    def hits_and_misses():
        return subprocess.check_output([*plain, sys.executable, "-c", CALL], env=os.environ | places).split()

    assert hits_and_misses() == [b"0", b"1"] and not (tmp_path / "own").exists()
    subprocess.run(["chmod", "-R", "a-w", tmp_path / "image"], check=True)
    try:
        assert hits_and_misses() == [b"1", b"0"] and list((tmp_path / "own").rglob("*.nbc"))
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path / "image"], check=True)


def test_each_processor_has_its_own_folder_and_one_that_lacks_a_feature_is_refused(monkeypatch):
    target = compiler._target.__wrapped__
    before = target()
    monkeypatch.setattr(numba.config, "CPU_NAME", "another")
    assert target() != before
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "-avx2,+telepathy")
    with pytest.raises(DalgoError, match="asks for telepathy, which this processor lacks"):
        target()
