"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from typing import Any

import torch
from torch import Tensor

_BETA1 = 0.9
_BETA2 = 0.99
_EIGENBASIS_UPDATE_INTERVAL = 40  # steps
_MAX_PRECONDITIONER_SIZE = 1024  # for a larger dimension, the eigendecomposition costs more time than it saves


class Soap(torch.optim.Optimizer):
    """Each of `parameter_groups` must have `lr` and `weight_decay`. One-dimensional parameters get plain Adam."""

    def __init__(self, parameter_groups: list[dict[str, Any]]) -> None:
        super().__init__(parameter_groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    update = _compute_update(parameter.grad.reshape(len(parameter), -1), self.state[parameter])
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(update.reshape(parameter.shape), alpha=group["lr"])


def _compute_update(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Return the preconditioned update for the 2D `gradient`, and advance the parameter's `state`."""
    if not state:
        is_matrix = gradient.shape[1] > 1
        sizes = {dim: size for dim, size in enumerate(gradient.shape) if is_matrix and size <= _MAX_PRECONDITIONER_SIZE}
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        state["covariances"] = {dim: torch.zeros(size, size) for dim, size in sizes.items()}
        state["axes"] = {dim: torch.eye(size) for dim, size in sizes.items()}
    step = int(state["step"]) + 1
    state["step"] = step
    eigenbases = state["axes"]
    state["mean"].lerp_(gradient, max(1 - _BETA1, 1 / step))
    state["square"].lerp_(_project_matrix(gradient, eigenbases).square(), max(1 - _BETA2, 1 / step))
    normalized = _project_matrix(state["mean"], eigenbases) / (state["square"].sqrt() + 1e-12)
    update = _project_matrix(normalized, {dim: basis.T for dim, basis in eigenbases.items()})
    for dim, covariance in state["covariances"].items():
        rows = gradient.movedim(dim, 0)
        covariance.addmm_(rows, rows.T, beta=_BETA2)
        if step % _EIGENBASIS_UPDATE_INTERVAL == 0:
            new_basis = torch.linalg.eigh(covariance + 1e-6 * covariance.diag().mean() * torch.eye(len(rows)))[1]
            # Transform Adam's second moments to the new basis.
            state["square"] = _project_matrix(state["square"], {dim: (eigenbases[dim].T @ new_basis).square()})
            eigenbases[dim] = new_basis
    return update


def _project_matrix(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    """Express `matrix` in `bases`, which maps a dimension (0 or 1) to a matrix of basis vectors."""
    for dim, basis in bases.items():
        matrix = matrix @ basis if dim else basis.T @ matrix
    return matrix
