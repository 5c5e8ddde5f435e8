import asyncio
import errno
import io
import random

import pytest

from service.api.computing import spool
from service.api.computing.spool import Spool

CONTENT = random.Random(1).randbytes(500_000)


@pytest.fixture
def room(request, monkeypatch, tmp_path):
    """Each temporary file takes this many bytes. tests/service/stack fills a real disk."""

    class SmallFile(io.FileIO):
        def write(self, data):
            if not (left := request.param - self.tell()):
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:left])

    monkeypatch.setattr(spool, "TemporaryFile", lambda buffering: SmallFile(tmp_path / "spool", "w+"))


async def filled(body):
    for start in range(0, len(CONTENT), 30_000):
        await body.write(CONTENT[start : start + 30_000])
    return b"".join([part async for part in body.parts(7, 40_000)])


@pytest.mark.parametrize("room", [0, 1000, 70_000, 200_000, 499_999, 500_000], indirect=True)
def test_nothing_is_lost_wherever_the_disk_fills(room):
    with Spool() as body:
        assert asyncio.run(filled(body)) == CONTENT[7:]
        assert body.content() == CONTENT


@pytest.mark.parametrize("room", [0], indirect=True)
def test_those_that_the_disk_refuses_share_their_memory(room):
    with Spool(800_000) as first, Spool(800_000) as second:
        asyncio.run(filled(first))
        with pytest.raises(OSError, match="No space"):
            asyncio.run(filled(second))
    with Spool(800_000) as later:
        assert asyncio.run(filled(later)) == CONTENT[7:]
