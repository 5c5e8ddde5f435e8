"""What one API process holds for all its requests."""

from dataclasses import dataclass

from redis import Redis

from service.api.batching import Batcher
from service.api.renderer import Renderer
from service.api.throttle import Throttle, raise_open_file_limit
from service.settings import MB, Settings
from service.store.blobs import Cache
from service.store.broker import Waker
from service.store.database import Database, connect
from service.store.listener import Listener
from service.store.room import check_disk


@dataclass(frozen=True)
class Backend:
    settings: Settings
    database: Database
    redis: Redis
    cache: Cache
    listener: Listener
    throttle: Throttle
    batcher: Batcher
    renderer: Renderer
    waker: Waker

    def check_disk(self) -> None:
        with self.database.read() as connection:
            check_disk(connection)


def open_backend(settings: Settings, waker: Waker, cache_share: float) -> Backend:
    """Nothing connects until it is used. The cache takes at most that share of the memory budget."""
    database_url, redis_url = settings.server_urls()
    return Backend(
        settings,
        connect(database_url),
        Redis.from_url(redis_url, socket_timeout=2, socket_connect_timeout=2),
        Cache(min(settings.cache_mb, cache_share * settings.api_memory_mb) * MB),
        Listener(database_url),
        Throttle(settings, raise_open_file_limit()),
        Batcher(),
        Renderer(),
        waker,
    )
