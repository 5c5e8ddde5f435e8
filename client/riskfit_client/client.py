"""The client, which uploads datasets, submits jobs and compares them."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from riskfit_client.answers import Answer, Dataset
from riskfit_client.connection import Connection, parsed
from riskfit_client.job import Job, Progress, answer_to, id_of, plot_format
from riskfit_client.rows import Rows, categorical_columns, json_rows, stan_json

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    def __init__(self, url: str | None = None, key: str | None = None, retries: int = 6) -> None:
        """`url` and `key` default to RISKFIT_URL and RISKFIT_API_KEY. Six retries span about 20 seconds."""
        url = url or os.environ.get("RISKFIT_URL") or DEFAULT_URL
        self._connection = Connection(url, (key or os.environ.get("RISKFIT_API_KEY", "")).strip(), retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def upload(
        self,
        source: str | os.PathLike[str] | bytes | Rows,
        /,
        types: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Dataset:
        """A path, bytes, rows or a data frame. `options` are the route's: `name`, `sheet` and so on."""
        body: dict[str, Any]
        if isinstance(source, str | os.PathLike):
            options.setdefault("name", Path(source).name)
            body = {"content": Path(source).expanduser().read_bytes()}
        elif isinstance(source, bytes):
            body = {"content": source}
        else:
            body = {"json": {"rows": json_rows(source)}}
            types = {**dict.fromkeys(categorical_columns(source), "text"), **(types or {})}
        query = {**options, "types": json.dumps(dict(types)) if types else None}
        return parsed(self._connection.send("POST", "datasets", idempotency_key, params=query, **body))

    def example(self, name: str) -> Dataset:
        """One of the service's invented tables, such as "crashes", as a new dataset."""
        return parsed(self._connection.send("POST", f"examples/{quote(name, safe='')}"))

    def submit(
        self,
        dataset: Dataset | str | None,
        model: Mapping[str, Any],
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Queues a job and returns at once. `fields` are the route's: `sampler`, `name` and so on."""
        spec = stan_json(model) if model.get("kind") == "stan" else dict(model)
        body = {"dataset": None if dataset is None else id_of(dataset), "model": spec, **fields}
        return Job(
            self._connection, parsed(self._connection.send("POST", "jobs", idempotency_key, json=body))
        )

    def fit(
        self,
        dataset: Dataset | str | None,
        model: Mapping[str, Any],
        progress: Progress | bool | None = None,
        **fields: Any,
    ) -> Job:
        """`submit`, then wait for the job to succeed. Ctrl-C cancels it."""
        job = self.submit(dataset, model, **fields)
        try:
            return job.wait(progress)
        except KeyboardInterrupt:
            job.cancel()
            raise

    def register(self, source: str | os.PathLike[str], name: str | None = None) -> Answer:
        """A Stan program, from a path or as its code. The key must have the right to register one."""
        if isinstance(source, str) and "{" in source:
            return self.request("POST", "programs", {"name": name or "A program", "code": source})
        file = Path(source).expanduser()
        return self.request(
            "POST", "programs", {"name": name or file.name, "code": file.read_text("utf-8-sig")}
        )

    def run(
        self,
        program: Mapping[str, Any] | str,
        data: Mapping[str, Any],
        dataset: Dataset | str | None = None,
        options: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> Job:
        """`fit` for a registered program. `data` holds numbers, arrays, and expressions over the dataset."""
        program_id = program if isinstance(program, str) else program["id"]
        return self.fit(
            dataset, {"kind": "stan", "program": program_id, "data": data, "options": options or {}}, **fields
        )

    def job(self, id_or_alias: str) -> Job:
        path = f"jobs/{quote(id_or_alias, safe='')}"
        return Job(self._connection, parsed(self._connection.send("GET", path)))

    def _listed(self, route: str, filters: Mapping[str, Any]) -> Iterator[Any]:
        after = None
        while True:
            page = self.get(route, **filters, after=after)
            yield from page["data"]
            if not (after := page["next"]):
                return

    def jobs(self, **filters: Any) -> Iterator[Job]:
        """Every job that matches, across all pages."""
        return (Job(self._connection, record) for record in self._listed("jobs", filters))

    def datasets(self, **filters: Any) -> Iterator[Dataset]:
        """Every dataset that matches `name` or `search`, across all pages."""
        return self._listed("datasets", filters)

    def programs(self, **filters: Any) -> Iterator[dict[str, Any]]:
        """Every program, or those with this `name`, newest first."""
        return self._listed("programs", filters)

    def compare(self, *jobs: Job | str) -> Answer:
        return self.get("comparisons", jobs=",".join(job if isinstance(job, str) else job.id for job in jobs))

    def plot(
        self, route: str, path: str | os.PathLike[str], body: Mapping[str, Any] | None = None, **query: Any
    ) -> None:
        """Saves the plot of a route that has one, such as `plot("proportions", "risk.png", question)`."""
        method, query = "GET" if body is None else "POST", query | {"format": plot_format(path)}
        response = self._connection.send(method, quote(f"{route}/plot"), json=body, params=query)
        Path(path).expanduser().write_bytes(response.content)

    def get(self, route: str, /, **query: Any) -> Answer:
        """Any route under /v1, such as `get("families")`."""
        return answer_to(self._connection, self._connection.send("GET", quote(route), params=query))

    def request(self, method: str, route: str, body: Mapping[str, Any] | None = None, **query: Any) -> Answer:
        """Any other call under /v1, such as `request("PUT", "aliases/nightly", {"job": job.id})`."""
        response = self._connection.send(method, quote(route), json=body, params=query)
        return Answer(parsed(response) if response.content else {})
