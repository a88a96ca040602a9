"""The checks of `allocwatch doctor`: one module for each link between a job and the API."""
