"""A package, so that its fixtures can have package scope: the browser must close before other tests use asyncio."""
