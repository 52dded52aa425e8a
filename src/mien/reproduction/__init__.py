"""The experiments of the five papers, for `mien reproduce`. Each method's module defines `run_experiment`."""
