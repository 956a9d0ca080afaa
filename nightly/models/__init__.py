"""The factories of the nightly suites. Every model is randomly initialised, so nothing is downloaded."""
