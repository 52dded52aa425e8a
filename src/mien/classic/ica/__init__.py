"""Park and Rhee: face detection by independent component analysis."""
