"""Calls that wait for the host on a GPU without showing it, and their relatives that do not."""

import torch

WAITING = [
    "x.prod()",
    "x.prod(1)",
    "x.cumprod(1)",
    "x.clone().cumprod_(1)",
    "x.trace()",
    "x.cholesky_inverse()",
    "x.histc()",
    "x.masked_fill(x > 1, x[0, 0].detach())",
    "x.masked_scatter(x > 1, x)",
    "linalg.solve(x, x)",
    "linalg.solve_ex(x, x, check_errors=True)[0]",
    "linalg.inv(x)",
    "linalg.cholesky(x)",
    "linalg.lu_factor(x)[0]",
    "linalg.eigvalsh(x)",
    "linalg.eigvals(x).real",
    "linalg.eigvals(x.detach())",
    "linalg.svdvals(x)",
    "linalg.pinv(x)",
    "linalg.matrix_rank(x)",
    "linalg.matrix_exp(x)",
    "linalg.vander(x[0])",
    "torch.normal(x, x)",
    "torch.linspace(x[0, 1].detach(), 1, 3, device=x.device)",
]
NOT_WAITING = [
    "x.detach().prod(1)",
    "x.detach().cumprod(1)",
    "x.log().cumsum(1).exp()",
    "x.masked_fill(x > 1, 0)",
    "x.max()",
    "linalg.norm(x)",
    "linalg.cholesky_ex(x)[0]",
    "torch.normal(x.detach(), 1.0)",
]


def differentiated(call, device):
    """A step that makes the call on a matrix, and takes its gradient if it has one."""
    x = (torch.eye(3, device=device) + 0.1).requires_grad_()

    def step():
        result = eval(call, {"x": x, "torch": torch, "linalg": torch.linalg})
        return {"result": torch.autograd.grad(result.sum(), x)[0] if result.requires_grad else result}

    return step
