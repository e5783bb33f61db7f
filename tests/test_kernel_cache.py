"""A cache of kernels that is damaged, refused or full costs only time."""

import numba
import pytest
from test_faults import full_disk

from metamodel.compiled import compiled


def double(x):
    return 2 * x


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Uses the kernel as a new process would, and says whether it came from the disk."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "package"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "package"))
    monkeypatch.setenv("METAMODEL_CACHE", str(tmp_path / "user"))

    def loaded(x=1.5):
        kernel = compiled(double)
        assert kernel(x) == 2 * x
        return bool(kernel.stats.cache_hits)

    return loaded


def test_a_damaged_kernel_is_compiled_again(loaded, tmp_path):
    assert [loaded(), loaded(), loaded(1j)] == [False, True, False]
    for file in tmp_path.glob("package/*/*"):
        file.write_bytes(file.read_bytes()[:500] + bytes(50) + file.read_bytes()[550:])
    assert [loaded(), loaded()] == [False, True]


def test_the_users_cache_stands_in_for_a_package_that_cannot_be_written(loaded, tmp_path):
    (tmp_path / "package").touch()
    assert [loaded(), loaded()] == [False, True]
    assert list(tmp_path.glob("user/kernels/*/*"))


def test_a_full_disk_is_done_without(loaded):
    with full_disk(100):
        assert [loaded(), loaded()] == [False, False]
