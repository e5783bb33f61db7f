from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from metamodel.store import Store, content_key


def test_keys_tell_apart_where_parts_end():
    assert content_key("ab", "c") != content_key("a", "bc")
    assert content_key("é") == content_key("é".encode())


def test_an_entry_reads_back(tmp_path):
    store = Store(tmp_path / "new")
    assert store.get("key") is None
    assert store.put("key", {"x": [0.1, 0.2], "name": "text"})
    assert {name: array.tolist() for name, array in store.get("key").items()} == {"x": [0.1, 0.2], "name": "text"}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data[:400] + b"x" + data[401:], lambda _: b""]
)
def test_a_damaged_entry_is_absent(tmp_path, damage):
    Store(tmp_path).put("key", {"x": np.zeros(100)})
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert Store(tmp_path).get("key") is None


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "key.npz", x=np.array([{}]))
    assert Store(tmp_path).get("key") is None


def test_a_disk_that_refuses_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert not Store(tmp_path / "file").put("key", {"x": 1})


def test_readers_never_see_half_an_entry(tmp_path):
    def use(number):
        assert Store(tmp_path).put("key", {"x": np.full(10_000, number)})
        return np.ptp(Store(tmp_path).get("key")["x"])

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(use, range(40)))
    assert len(list(tmp_path.iterdir())) == 1


def test_the_cache_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.setenv("METAMODEL_CACHE", str(tmp_path))
    assert Store.cache("runs").folder == tmp_path / "runs"
