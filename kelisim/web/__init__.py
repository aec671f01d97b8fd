"""The web application: a store, worker processes, an HTTP API, and the pages that use it."""
