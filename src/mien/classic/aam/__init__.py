"""The 3D active appearance model (AAM): shape, appearance and depth, fitted by inverse compositional alignment."""

from mien.classic.aam.fitter import AppearanceFitter
from mien.classic.aam.model import AppearanceModel, Example, Parameters
from mien.classic.aam.result import AppearanceFit

__all__ = ["AppearanceFit", "AppearanceFitter", "AppearanceModel", "Example", "Parameters"]
