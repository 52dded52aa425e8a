"""Image preprocessing: exposure correction, denoising, Zero-DCE and occlusion segmentation."""
