"""The same work on other runtimes, each set up as its documentation advises."""
