"""Topologies, routes, and a collective as latency plus bytes on links."""
