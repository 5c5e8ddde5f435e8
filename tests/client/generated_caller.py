"""Upload, create, wait and read, through the client that openapi-python-client generates."""

import io
import json
import os

from riskfit_api import AuthenticatedClient, models
from riskfit_api.api.datasets import create_dataset
from riskfit_api.api.jobs import create_job, get_job, list_jobs
from riskfit_api.api.results import get_summary, predict
from riskfit_api.types import File

client = AuthenticatedClient(os.environ["RISKFIT_URL"], os.environ["RISKFIT_API_KEY"])


def fit(model):
    request = models.JobRequest(
        dataset=dataset.id, model=model, sampler=models.Sampler(seed=1), name="Generated"
    )
    job = create_job.sync(client=client, body=request)
    while job.finished_at is None:
        job = get_job.sync(job.id, client=client, wait=60)
    return job, get_summary.sync(job.id, client=client)


with client, open("crashes.csv", "rb") as file:  # noqa: PTH123
    dataset = create_dataset.sync(client=client, body=File(io.BytesIO(file.read())))
    first, summary = fit(models.RegressionSpec(formula="crashes ~ treated", family=models.Family.POISSON))
    finding = next(each for each in summary.findings if each.code is models.FindingCode.OVERDISPERSION)
    second, _ = fit(finding.next_model)
    row = models.PredictionRequestRowsType0Item.from_dict({"treated": 1})
    predicted = predict.sync(first.id, client=client, body=models.PredictionRequest(rows=[row]))
    problem = get_job.sync("job_unknown", client=client)
    found = {
        "jobs": [each.id for each in list_jobs.sync(client=client, name="Generated").data],
        "first": [first.id, first.model.family, finding.code],
        "second": [second.id, second.status],
        "means": [each.mean for each in summary.parameters],
        "prediction": predicted.data[0].mean,
        "problem": problem.code,
    }
print(json.dumps(found))
