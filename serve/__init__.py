"""Ray Serve: the HTTP endpoints, autoscaling and start-up."""
