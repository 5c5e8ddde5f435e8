"""A client for a riskfit service."""

from riskfit_client.answers import Answer, Dataset, Finding
from riskfit_client.client import Client
from riskfit_client.connection import RiskfitError
from riskfit_client.job import Job, JobError

__all__ = ["Answer", "Client", "Dataset", "Finding", "Job", "JobError", "RiskfitError"]
