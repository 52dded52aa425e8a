"""Face detection in two stages: a detector proposes boxes, and a refiner confirms and measures each."""
