"""The best plans for a model, a machine and a job."""
