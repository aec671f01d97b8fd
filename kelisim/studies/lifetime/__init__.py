"""Several workloads sharing one system over years, with its failures and its bills."""
