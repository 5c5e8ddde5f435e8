"""A job: waiting for it with a progress bar, and asking it questions once it has succeeded."""

import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

import httpx

from riskfit_client.answers import Answer, Dataset
from riskfit_client.connection import Connection, RiskfitError, parsed
from riskfit_client.rows import Rows, json_rows, stan_json

# Takes the stage and the fraction of the job done.
Progress = Callable[[str, float], None]

WIDTH = 30


def _draw(stage: str, fraction: float) -> None:
    bar = "#" * round(fraction * WIDTH)
    print(f"\r[{bar:<{WIDTH}}] {fraction:4.0%} {stage:<24}", end="", file=sys.stderr, flush=True)


@contextmanager
def reporter(choice: Progress | bool | None) -> Iterator[Progress | None]:
    """Gives the progress callback. With None, a bar is drawn only in a terminal or a notebook."""
    if choice is None:
        choice = sys.stderr.isatty() or "ipykernel" in sys.modules
    if choice is not True:
        yield choice or None
        return
    try:
        yield _draw
    finally:
        print(file=sys.stderr)


Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobError(RiskfitError):
    """The job failed or was cancelled. One that did not converge still has `job.diagnostics()`."""

    def __init__(self, job: "Job") -> None:
        error = job.record.get("error") or {"code": "job_cancelled", "detail": f"{job.id} was cancelled."}
        super().__init__(error["code"], error["detail"])
        self.job = job


def id_of(dataset: Dataset | str) -> str:
    return dataset if isinstance(dataset, str) else dataset["id"]


def plot_format(path: str | os.PathLike[str]) -> str:
    formats, ending = {".svg": "svg", ".png": "png", ".json": "vega-lite"}, Path(path).suffix.lower()
    if ending not in formats:
        raise ValueError(f"The path must end in one of {', '.join(formats)}.")
    return formats[ending]


def _query_of(url: httpx.URL) -> dict[str, list[str]]:
    return {name: url.params.get_list(name) for name in url.params}


def answer_to(connection: Connection, response: httpx.Response) -> Answer:
    """A large question becomes a job, whose result is the answer. Any other job is its own answer."""
    if response.status_code != 202:
        return Answer(parsed(response))
    job, url = Job(connection, parsed(response)).wait(), response.request.url
    if {"sort", "limit", "after"} & set(url.params) and job.record["kind"] in (
        "groups",
        "screening",
        "residuals",
    ):
        # The job made the whole table, from which the service now gives any page.
        return Answer(parsed(connection.send("GET", str(url.copy_with(query=None)), params=_query_of(url))))
    page = {name: url.params[name] for name in ("limit", "after") if name in url.params}
    return job.get("result", **page) if "result" in job.record["links"] else Answer(job.record)


class Job:
    def __init__(self, connection: Connection, record: dict[str, Any]) -> None:
        self._connection = connection
        self.record = record
        self.id: str = record["id"]

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.status}>"

    @property
    def status(self) -> Status:
        """The status as it was last seen. `wait` and `cancel` refresh it."""
        return self.record["status"]

    def _send(self, method: str, route: str, **parts: Any) -> httpx.Response:
        return self._connection.send(method, f"jobs/{self.id}/{route}".rstrip("/"), **parts)

    def wait(self, progress: Progress | bool | None = None, timeout: float = math.inf) -> Self:
        """Raises JobError unless the job succeeds. After a TimeoutError the job goes on."""
        deadline = time.monotonic() + timeout
        with reporter(progress) as report:
            while self.status in ("queued", "running"):
                if report:
                    reached = self.record["progress"] or {"stage": self.status, "fraction": 0}
                    report(reached["stage"], reached["fraction"])
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"{self.id} is still {self.status} after {timeout} s.")
                self.record = parsed(
                    self._send("GET", "", params={"wait": min(left_s, 0.5 if report else 30)})
                )
            if self.status != "succeeded":
                raise JobError(self)
            if report:
                report("done", 1)
        return self

    def cancel(self) -> None:
        self.record = parsed(self._send("POST", "cancel"))

    def rename(self, name: str | None) -> None:
        self.record = parsed(self._send("PATCH", "", json={"name": name}))

    def get(self, route: str, /, **query: Any) -> Answer:
        """Any result under the job, such as `get("groups/site", rank_by="excess")`."""
        return answer_to(self._connection, self._send("GET", quote(route), params=query))

    def ask(self, route: str, /, **body: Any) -> Answer:
        """Any question under the job, such as `ask("hypotheses", hypotheses=["b_x < 0"])`."""
        return answer_to(self._connection, self._send("POST", quote(route), json=body))

    def summary(self, **query: Any) -> Answer:
        return self.get("summary", **query)

    def diagnostics(self) -> Answer:
        return self.get("diagnostics")

    def loo(self, pointwise: bool = False) -> Answer:
        return self.get("loo", pointwise=pointwise)

    def predict(
        self, rows: Rows | None = None, dataset: Dataset | str | None = None, **options: Any
    ) -> Answer:
        """For new rows or an uploaded dataset. `options` are the route's: `type`, `new_groups` and so on."""
        if rows is not None:
            options["rows"] = json_rows(rows)
        if dataset is not None:
            options["dataset"] = id_of(dataset)
        if "data" in options:
            options["data"] = stan_json(options["data"])
        return self.ask("predictions", **options)

    def forecast(self, horizon: int, rows: Rows | None = None, **options: Any) -> Answer:
        """A time series' next periods. `rows` gives their exposure and predictors."""
        return self.ask(
            "forecasts", horizon=horizon, rows=None if rows is None else json_rows(rows), **options
        )

    def recommended(self) -> "Job":
        """The job that this study recommends."""
        job_id = self.get("study")["recommended"]
        return Job(self._connection, parsed(self._connection.send("GET", f"jobs/{job_id}")))

    def plot(self, name: str, path: str | os.PathLike[str], **options: Any) -> None:
        """Saves it as the path's ending says: .svg, .png, or .json for Vega-Lite."""
        query = {**options, "format": plot_format(path)}
        Path(path).expanduser().write_bytes(
            self._send("GET", f"plots/{quote(name, safe='')}", params=query).content
        )

    def answer(self) -> list[str]:
        """The result in a few plain sentences."""
        sentences: list[str] = self._send("GET", "answer").json()["sentences"]
        return sentences

    def report(self, path: str | os.PathLike[str]) -> None:
        """Saves it as one HTML file."""
        Path(path).expanduser().write_bytes(self._send("GET", "report").content)

    def draws(
        self,
        format: Literal["parquet", "csv", "json", "netcdf"],
        parameters: Sequence[str] | None = None,
        **query: Any,
    ) -> bytes:
        return self._send(
            "GET", "draws", params={"format": format, "parameters": parameters, **query}
        ).content

    def draws_to_polars(self, parameters: Sequence[str] | None = None) -> Any:
        return import_module("polars").read_parquet(self.draws("parquet", parameters))

    def draws_to_pandas(self, parameters: Sequence[str] | None = None) -> Any:
        # CSV, since pandas reads Parquet only with another library.
        text = io.BytesIO(self.draws("csv", parameters))
        return import_module("pandas").read_csv(text)

    def to_arviz(
        self,
        parameters: Sequence[str] | None = None,
        include: Sequence[Literal["log_likelihood", "posterior_predictive"]] | None = None,
        draws: int | None = None,
    ) -> Any:
        """What the installed ArviZ takes: an `xarray.DataTree` or, before ArviZ 1.0, an `InferenceData`.

        `loo` and `compare` need `log_likelihood` in `include`. `draws` keeps only so many of each chain.
        """
        file = io.BytesIO(self.draws("netcdf", parameters, include=include, draws=draws))
        with import_module("xarray").open_datatree(file, engine="h5netcdf") as tree:
            tree.load()
        is_before_1 = any(each.version.startswith("0.") for each in distributions(name="arviz"))
        return import_module("arviz").from_datatree(tree) if is_before_1 else tree
