"""The linear maps that follow the embedder: whitening, nuisance removal, lens distortion and capture style."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.types import STYLE_SIZE

_WHITENED_AXIS_COUNT = 128
_MIN_DEVIATION = 1e-4
_COVARIANCE_RIDGE = 1e-3
_SEVERE_DISTORTION = 3  # standard deviations of undistorted faces


class EmbeddingProjection(nn.Module):
    """Centers unit embeddings, and shrinks the strongest principal axes of `embeddings` to the variance of the next.

    Those axes mostly separate demographic groups, so without this, impostors from one group match far too often.
    """

    def __init__(self, embeddings: Tensor) -> None:
        super().__init__()
        variances, axes = torch.linalg.eigh(embeddings.T.cov())
        gains = (variances[-_WHITENED_AXIS_COUNT] / variances.clamp(min=variances[-_WHITENED_AXIS_COUNT])).sqrt()
        self.center = nn.Buffer(embeddings.mean(0))
        self.matrix = nn.Buffer(axes * gains @ axes.T)

    def forward(self, embeddings: Tensor) -> Tensor:
        return (functional.normalize(embeddings) - self.center) @ self.matrix

    def remove_nuisance(self, originals: Tensor, perturbed: Tensor, axis_count: int) -> None:
        """Project out the `axis_count` main directions along which `perturbed` differs from `originals`.

        This is nuisance attribute projection (Solomonoff et al., 2005). The rows of both are paired embeddings.
        """
        axes = torch.linalg.svd(self(perturbed) - self(originals), full_matrices=False).Vh[:axis_count]
        self.matrix -= self.matrix @ axes.T @ axes


class DistortionProjection(nn.Module):
    """Measures lens distortion as an embedding's component along the linear discriminant of `mean_shift`.

    `mean_shift` is what wide lenses add to a unit embedding on average, and `embeddings` are of undistorted faces.
    """

    def __init__(self, embeddings: Tensor, mean_shift: Tensor) -> None:
        super().__init__()
        direction = torch.linalg.solve(embeddings.T.cov() + _COVARIANCE_RIDGE * torch.eye(len(mean_shift)), mean_shift)
        self.center = nn.Buffer(embeddings.mean(0))
        self.direction = nn.Buffer(direction / (_SEVERE_DISTORTION * (embeddings @ direction).std()))

    def forward(self, embeddings: Tensor) -> Tensor:
        return ((functional.normalize(embeddings) - self.center) * self.direction).sum(1).relu()


def compute_style_statistics(feature_maps: Tensor) -> Tensor:
    """Return the mean and the log standard deviation of each channel of `feature_maps`, as (N, 2C)."""
    means = feature_maps.mean((2, 3), keepdim=True)
    variances = (feature_maps - means).square().mean((2, 3))
    return torch.cat([means.flatten(1), (variances + _MIN_DEVIATION**2).log() / 2], dim=1)


class StyleProjection(nn.Module):
    """Maps early feature maps to a unit vector that describes the capture: light, color, sharpness and noise.

    It standardizes the channel statistics, and keeps the whitened principal components of `statistics`.
    """

    def __init__(self, statistics: Tensor) -> None:
        super().__init__()
        deviations = statistics.std(0).clamp(min=_MIN_DEVIATION)
        variances, axes = torch.linalg.eigh((statistics / deviations).T.cov())
        self.center = nn.Buffer(statistics.mean(0))
        self.matrix = nn.Buffer(axes[:, -STYLE_SIZE:] / variances[-STYLE_SIZE:].sqrt() / deviations[:, None])

    def forward(self, feature_maps: Tensor) -> Tensor:
        return functional.normalize((compute_style_statistics(feature_maps) - self.center) @ self.matrix)
