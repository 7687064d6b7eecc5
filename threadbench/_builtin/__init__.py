"""The workloads, backends and suites that come with the package."""
