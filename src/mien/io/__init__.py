"""Input and output: images, video, meshes, landmark files, file discovery and atomic writes."""
