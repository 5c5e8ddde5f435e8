import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.store.allowance import TooHeavyError, charge, light_work
from service.store.blobs import DOCUMENT_FORMAT, Cache, pack_document, unpack_document


def test_concurrent_misses_share_one_load():
    cache, started, loads = Cache(10_000), threading.Barrier(8), []

    def load():
        loads.append(threading.Event().wait(0.05))
        return "table", 100

    def fetch(_):
        started.wait()
        return cache.fetch("key", load)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fetch, range(8))) == ["table"] * 8
    assert len(loads) == 1


def test_a_light_request_unpacks_a_small_document_and_is_spared_a_large_one_twice():
    cache, loads = Cache(10**9), []

    def fetch(size):
        def load():
            loads.append(size)
            return unpack_document(DOCUMENT_FORMAT, pack_document("a" * size)), size

        return len(cache.fetch(size, load)) - 2

    for _ in range(2):
        with light_work():
            assert fetch(1000) == 1000
            with pytest.raises(TooHeavyError):
                fetch(10**7)
    assert loads == [1000, 10**7]
    assert fetch(10**7) == 10**7


def test_light_requests_share_an_allowance_that_small_ones_do_not_need():
    def nested(count):
        with light_work():
            charge(15 * 2**20 if count else 1000)
            return count and nested(count - 1)

    nested(4)
    with pytest.raises(TooHeavyError):
        nested(5)
    nested(4)
