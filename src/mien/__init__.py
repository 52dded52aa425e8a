"""Face recognition for dark, turned and covered faces, with scores that can be trusted."""

import lazy_loader

__version__ = "0.3.0.dev0"

# The public names are listed in __init__.pyi and imported on first use, so that a command loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("classic", "stereo")]  # `import *` must not load the subpackages
