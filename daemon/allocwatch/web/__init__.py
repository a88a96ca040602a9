"""HTTP: the JSON API, the Prometheus collectors and the page."""
