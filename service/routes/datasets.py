"""Uploading, listing, reading, renaming, exporting and deleting datasets."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from riskfit.tables.export import MEDIA_TYPES, Format, exported
from service.api.computing.dispatch import light
from service.api.creation import Creator
from service.api.dependencies import After, AskedNaming, Caller, DatasetId, Limit, Writer, load_table
from service.api.openapi import example
from service.api.samples import SAMPLE_DATASET, SAMPLE_ROWS
from service.api.uploads import REQUEST_BODY, UploadOptions, store_upload
from service.store import datasets, deletion
from service.store.pages import Page, page_start
from service.store.records import Dataset, Renaming

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201, responses=example(SAMPLE_DATASET, 201), openapi_extra=REQUEST_BODY)
async def create_dataset(
    creator: Creator, request: Request, response: Response, options: Annotated[UploadOptions, Query()]
) -> Dataset:
    """Reads CSV, a workbook, Parquet, JSON, Stata or SPSS, zipped or not. `notes` says what it did."""
    dataset = await store_upload(creator, request, options)
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    return dataset


@router.get("", responses=example({"data": [SAMPLE_DATASET], "next": None}))
@light
def list_datasets(
    caller: Caller, naming: AskedNaming, limit: Limit = 50, after: After = None
) -> Page[Dataset]:
    """Newest first."""
    with caller.database.read() as connection:
        return datasets.list_datasets(connection, caller.project, naming, limit, after)


@router.get("/{dataset_id}", responses=example(SAMPLE_DATASET))
@light
def get_dataset(caller: Caller, dataset_id: DatasetId) -> Dataset:
    """Its columns and their types, and what the reader did."""
    with caller.database.read() as connection:
        return datasets.get_dataset(connection, caller.project, dataset_id)


@router.patch("/{dataset_id}", responses=example(SAMPLE_DATASET))
@light
def rename_dataset(caller: Writer, dataset_id: DatasetId, body: Renaming) -> Dataset:
    """Changes its `name`. Its ID and rows stay."""
    with caller.database.write() as connection:
        return datasets.rename_dataset(connection, caller.project, dataset_id, body.name)


@router.get("/{dataset_id}/rows", responses=example({"data": SAMPLE_ROWS, "next": None}))
def list_dataset_rows(
    caller: Caller,
    dataset_id: DatasetId,
    limit: Annotated[int, Query(ge=1, le=100_000, description="A page also ends at a million cells.")] = 100,
    after: After = None,
) -> Page[dict[str, Any]]:
    """In the table's order, as objects keyed by column."""
    start = page_start(after)
    with caller.database.read() as connection:
        dataset = datasets.get_dataset(connection, caller.project, dataset_id)
        count = min(limit, max(1_000_000 // len(dataset.columns), 1))
        rows = datasets.read_rows(connection, dataset, start, count).to_dicts()
    return Page[dict[str, Any]](data=rows, next=str(start + count) if start + count < dataset.rows else None)


@router.get(
    "/{dataset_id}/export",
    response_class=StreamingResponse,
    responses={
        200: {
            "content": {media: {"schema": {}} for media in MEDIA_TYPES.values()}
            | {"text/csv": {"schema": {"type": "string"}, "example": "region,year,crashes\nNorth,2024,3\n"}}
        }
    },
)
def export_dataset(
    caller: Caller,
    dataset_id: DatasetId,
    format: Annotated[Format, Query(description="The kind of file.")] = "csv",
) -> StreamingResponse:
    """The whole table as a file. In CSV, a label that a spreadsheet would run has a leading apostrophe."""
    parts = exported(load_table(caller, dataset_id), format)
    headers = {"Content-Disposition": f'attachment; filename="{dataset_id}.{format}"'}
    return StreamingResponse(parts, media_type=MEDIA_TYPES[format], headers=headers)


@router.delete("/{dataset_id}", status_code=204)
@light
def delete_dataset(
    caller: Writer,
    dataset_id: DatasetId,
    cascade: Annotated[bool, Query(description="Also delete the jobs that use it.")] = False,
) -> None:
    """Datasets derived from it hold their own rows, and stay."""
    with caller.database.write() as connection:
        deletion.delete_dataset(connection, caller.project, dataset_id, cascade)
