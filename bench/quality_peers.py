"""PyGOD's OCGNN and DOMINANT, with PyGOD's default settings, trained on the whole graph at once.

PyGOD's networks are used as they are. Its detector classes are not, because their loader needs
pyg-lib even for one full batch; `_train` is the same loop. Neither method takes labels, so one
run for each seed serves every protocol.
"""

from collections.abc import Callable

import torch
from pygod.nn import DOMINANTBase, OCGNNBase
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

EPOCHS, LEARNING_RATE, HIDDEN = 100, 4e-3, 64


def ocgnn(x: Tensor, edge_index: Tensor) -> Tensor:
    """Distance from the centre, less the radius."""
    model = OCGNNBase(x.shape[1], HIDDEN, normalize=False)
    propagation = _propagation(edge_index, len(x))
    return _train(model, lambda: model.loss_func(model(x, propagation)))


def dominant(x: Tensor, edge_index: Tensor) -> Tensor:
    """Mean of the errors in rebuilding a node's features and its row of the adjacency matrix."""
    model = DOMINANTBase(x.shape[1], HIDDEN, normalize=False)
    propagation = _propagation(edge_index, len(x))
    adjacency = to_torch_csr_tensor(edge_index, size=len(x))

    def forward() -> tuple[Tensor, Tensor]:
        errors = dominant_errors(model, x, propagation, adjacency)
        return errors.mean(), errors

    return _train(model, forward)


def dominant_errors(model: DOMINANTBase, x: Tensor, edges: Tensor, adjacency: Tensor) -> Tensor:
    """PyGOD's `double_recon_loss` without its two N x N matrices.

    ‖A_i − h_i Hᵀ‖² = degree_i − 2 h_i · (AH)_i + h_i (HᵀH) h_iᵀ
    """
    code = model.shared_encoder(x, edges)
    features = (x - model.attr_decoder(code, edges)).norm(dim=1)
    h = model.struct_decoder.nn(code, edges)
    structure = adjacency.crow_indices().diff() + (h * (h @ (h.T @ h) - 2 * (adjacency @ h))).sum(1)
    errors: Tensor = (features + structure.clamp(min=1e-12).sqrt()) / 2
    return errors


def _propagation(edge_index: Tensor, nodes: int) -> Tensor:
    """GCN's normalised adjacency, built once instead of in every layer of every epoch."""
    edges, weights = gcn_norm(edge_index, num_nodes=nodes)
    matrix: Tensor = to_torch_csr_tensor(edges, weights, size=nodes)
    return matrix


def _train(model: torch.nn.Module, forward: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    for _ in range(EPOCHS):
        loss, scores = forward()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return scores.detach()


PEERS = {"pygod-ocgnn": ocgnn, "pygod-dominant": dominant}
