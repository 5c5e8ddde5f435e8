import asyncio
import threading
from functools import partial

from service.api.batching import Batcher


def test_those_who_wait_on_one_key_share_a_call_and_each_gets_its_own_result():
    batcher, gate, calls = Batcher(), threading.Event(), []

    def negate(items):
        calls.append(len(items))
        return [-item for item in items]

    async def crowd():
        blocker = asyncio.ensure_future(batcher.run("a", gate.wait))
        waiting = [
            asyncio.ensure_future(batcher.run_batched("a", item % 2, item, negate)) for item in range(70)
        ]
        await asyncio.sleep(0)
        waiting[0].cancel()
        gate.set()
        return await asyncio.gather(blocker, *waiting[1:])

    assert asyncio.run(crowd()) == [True, *range(-1, -70, -1)]
    assert calls == [32, 32, 3, 3]
    batcher.close()


def test_a_project_with_a_queue_lets_another_go_next():
    batcher, gate, order = Batcher(), threading.Event(), []

    async def crowd():
        work = [batcher.run("a", gate.wait)]
        work += [batcher.run(project, partial(order.append, project)) for project in "aaab"]
        waiting = [asyncio.ensure_future(each) for each in work]
        await asyncio.sleep(0)
        gate.set()
        await asyncio.gather(*waiting)

    asyncio.run(crowd())
    assert order == list("baaa")
    batcher.close()
