import asyncio

from service.api.computing.turns import MOST_UNREAD_BYTES, Ticket, Turns


def served(turns, tickets):
    """Those that were running at the start of each turn, by name."""
    names, seen = {ticket: name for name, ticket in tickets.items()}, []

    async def take(ticket):
        async with turns.turn(ticket):
            seen.append({names[each] for each in turns.running})
            await asyncio.sleep(0)

    async def crowd():
        await asyncio.gather(*map(take, tickets.values()))

    asyncio.run(crowd())
    assert not turns.running
    assert not turns.waiting
    return seen


def test_when_every_place_is_taken_projects_go_in_turn():
    tickets = {f"{project}{at}": Ticket(project, None) for project in "abcdefgh" for at in range(3)}
    seen = served(Turns(2), tickets)
    started = {name: next(at for at, running in enumerate(seen) if name in running) for name in tickets}
    assert max(map(len, seen)) == 6
    assert max(started[f"{project}0"] for project in "abcdefgh") <= min(started["a2"], started["c1"])


def test_requests_about_one_thing_go_singly_and_others_pass_them():
    tickets = {"first": Ticket("a", "job"), "second": Ticket("a", "job"), "other": Ticket("a", "dataset")}
    seen = served(Turns(2), tickets)
    assert {"first", "other"} in seen
    assert not any({"first", "second"} <= running for running in seen)


def test_requests_that_ran_short_of_memory_go_singly_and_others_pass_them():
    tickets = {"a": Ticket("a", None, True), "b": Ticket("b", None, True), "small": Ticket("b", None)}
    seen = served(Turns(2), tickets)
    assert {"a", "small"} in seen
    assert not any({"a", "b"} <= running for running in seen)


def test_a_project_that_leaves_its_answers_unread_waits_until_it_reads_them():
    turns, order = Turns(2), []

    async def take(project):
        async with turns.turn(Ticket(project, None)):
            order.append(project)

    async def crowd():
        with turns.sending("a", MOST_UNREAD_BYTES + 1):
            slow = asyncio.create_task(take("a"))
            await asyncio.create_task(take("b"))
        await slow

    asyncio.run(crowd())
    assert order == ["b", "a"]
