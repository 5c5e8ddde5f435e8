"""`python -m workers` runs one worker."""

import os
import tempfile
import threading
import warnings
from contextlib import ExitStack
from multiprocessing.util import Finalize

from celery import signals
from celery.exceptions import SecurityWarning

from service.logs import configure_logs
from workers.app import HOME_VARIABLE, app, settings
from workers.lifecycle import Lifecycle, enforce_shutdown
from workers.scheduling import give_way_to_the_api
from workers.scratch import scratch_directory
from workers.slots import make_slots
from workers.sweeper import sweep
from workers.webhooks import deliver_webhooks

configure_logs(settings.log_level)
give_way_to_the_api()
# Celery warns root, for whom `riskfit serve` is meant to work too. No message is ever unpickled.
warnings.filterwarnings("ignore", category=SecurityWarning)

# Celery's pool makes a temporary directory, which goes inside ours so that a kill does not leave it behind.
# It removes that at exit with priority -100, so ours must go later.
cleanup = ExitStack()
Finalize(None, cleanup.close, exitpriority=-200)
lifecycle = Lifecycle(cleanup.enter_context(scratch_directory()))
tempfile.tempdir = os.environ[HOME_VARIABLE] = str(lifecycle.home)

make_slots(lifecycle.home, settings.worker_concurrency)
lifecycle.start()
signals.worker_shutting_down.connect(lambda **_: lifecycle.stop(), weak=False)
threading.Thread(target=enforce_shutdown, args=(settings, lifecycle, cleanup.close), daemon=True).start()
threading.Thread(target=sweep, args=(app, settings, lifecycle), name="sweeper", daemon=True).start()
deliver_webhooks(settings)
worker = app.Worker(quiet=True, without_heartbeat=True, without_gossip=True, without_mingle=True)
worker.start()
raise SystemExit(worker.exitcode)
