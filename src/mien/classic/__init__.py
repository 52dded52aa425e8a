"""The classical methods, one package per paper. Each model has `fit`, `project` and `reconstruct`.

A package holds the paper's model, its training code, and `pack`, which adapts the model to the engine.
"""

import lazy_loader  # type: ignore[import-untyped]

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "aam": ["AppearanceFit", "AppearanceFitter", "AppearanceModel", "Example", "Parameters"],
        "cylinder.eigenfaces": ["Eigenfaces"],
        "cylinder.warp": ["Cylinder"],
        "ica.detector": ["IcaDetector"],
        "kpca": ["KernelPca"],
        "subspace": ["Subspace"],
    },
)
