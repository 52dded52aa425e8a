"""Measure each feature's time and peak memory through the Python API, the command line and HTTP. Requires Linux.

python -m benchmarks.speed --peers PYTHON             all cases
python -m benchmarks.speed library cameras            suites: faces, gallery, library, changes, access, page, cameras,
                                                      jobs, methods
python -m benchmarks.speed 'analyze/*' share cores    cases by pattern, the time breakdown, and two cores versus one

Each table cell is measured in a separate process. For the API and the server it is the median of the runs after the
first, or a single long run; a command runs once, from a cold start. The peers detect and embed every face; see
benchmarks/peers.py to install them. `benchmarks.cameras` measures live streams.
"""
