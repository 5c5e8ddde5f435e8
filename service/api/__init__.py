"""The FastAPI app, and the HTTP plumbing that the routes share."""
