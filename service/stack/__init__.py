"""The whole service on one machine: Postgres, Redis, the API and a worker as child processes."""


class StackError(Exception):
    """A fault in running the service. The message names the cause and says what to do."""


class NoRoomError(StackError):
    """Postgres cannot start until its disk has room."""
