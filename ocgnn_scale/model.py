"""A model: operators, then a head that combines them, then a calibrator. Its `state_dict` is saved."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.activity import Story
from ocgnn_scale.decision.calibration import Calibrator, Cut
from ocgnn_scale.decision.explanation import Explanation, explain
from ocgnn_scale.decision.heads import Columns, Head
from ocgnn_scale.decision.partners import Names
from ocgnn_scale.decision.reference import Reference
from ocgnn_scale.decision.usual import Usual
from ocgnn_scale.engine import Executor, Nodes, Operator, Split
from ocgnn_scale.engine.operator import operators_in
from ocgnn_scale.errors import InputError
from ocgnn_scale.features.scaling import PRECISIONS
from ocgnn_scale.gnn.encoder import BaseEncoder, Encoder
from ocgnn_scale.gnn.module_encoder import ModuleEncoder
from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.networks.one_class import Loss
from ocgnn_scale.gnn.relational.encoder import RelationalEncoder
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.settings import CUSTOM_ENCODER, Settings


@dataclass(frozen=True)
class Specification:
    """All that a preset builds a model from."""

    preset: str
    settings: Settings
    signature: Signature
    module: nn.Module | None = None
    """The user's own encoder."""
    loss: Loss | None = None

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.settings.precision or "fp32"]

    def encoder(self, inputs: int, outputs: int | None = None) -> BaseEncoder:
        if self.settings.encoder != CUSTOM_ENCODER:
            outputs = outputs or self.settings.embedding_dim
            if self.signature.relations:
                return RelationalEncoder(self.settings, self.signature, inputs, outputs)
            return Encoder(self.settings, inputs, outputs)
        if self.signature.relations:
            raise InputError(
                "an encoder of your own takes one edge_index, but the graph has several relations or node "
                "types; name an encoder, or train your module on NeighborLoader's batch.to_pyg()"
            )
        if self.module is None:
            raise InputError(
                "the model's encoder is your own module, of which only the weights are saved; "
                "in Python, give the module too: OCGNN.load(path, encoder=module)"
            )
        return ModuleEncoder(self.module, self.settings, inputs, outputs)


class Model(nn.Module):
    def __init__(
        self,
        specification: Specification,
        operators: Sequence[Operator],
        head: Head,
        calibrator: Calibrator,
        split: Callable[[Executor, Roles], Split],
    ) -> None:
        """One of the `operators` is a `Network`. `split` says which nodes they are fitted on."""
        super().__init__()
        self.specification, self.settings, self.signature = (
            specification,
            specification.settings,
            specification.signature,
        )
        self.operators = nn.ModuleDict({operator.name: operator for operator in operators})
        self.head, self.calibrator, self.split = head, calibrator, split
        self.reference = Reference()
        self.notes: list[str] = []  # what the user should know about the fit
        self.eval()

    @property
    def network(self) -> Network:
        return next(operator for operator in self.operators.values() if isinstance(operator, Network))

    @property
    def entity(self) -> str | None:
        """With `encoding` and `is_typed`, this says how to load a graph that it is to score."""
        return self.signature.node_type if self.signature.other_types else None

    @property
    def encoding(self) -> dict[str, Any] | None:
        return self.signature.encoding

    @property
    def is_typed(self) -> bool:
        return self.signature.is_typed

    def conform(self, graph: Graph, warn: Callable[[str], None]) -> Graph:
        """The graph whose nodes it ranks. One that it cannot score is refused."""
        return self.signature.conform(graph, self.settings, warn)

    def all_operators(self) -> Iterable[Operator]:
        """With the head, and those that other operators bring along."""
        return operators_in(self)

    def executor(self, graph: Graph, ranks: Ranks = SOLO, *, fitting: bool = False) -> Executor:
        return Executor(graph, self.all_operators(), self.settings, ranks, fitting=fitting)

    def results(self, values: Tensor, cut: Cut | None = None) -> Columns:
        """The table for some rows of the head's column. It begins with "score" and "flagged".

        Without a `cut`, the flags come from the saved threshold.
        """
        table = self.head.table(values.cpu())
        return {"score": table["score"]} | (cut or self.calibrator.cut()).columns(table["score"]) | table

    def explain(
        self,
        run: Executor,
        nodes: Sequence[int],
        names: Names,
        cut: Cut | None = None,
        stories: Sequence[Sequence[Story]] = (),
    ) -> list[Explanation]:
        """Why each of `nodes` scores as it does. Once the scores are held, no other rank need take part.

        `stories` has those of each node's timed edges, or is empty.
        """
        if self.settings.objective != "one-class":
            raise InputError(
                f"only one-class models can explain a score, and this one is for {self.settings.objective}"
            )
        run.compute(self.head.name)
        run = run.on_host()
        values, usual = run[self.head.name], self.usual()
        return [
            explain(run, self.head, node, self.results(values[node : node + 1], cut), names, usual, told)
            for node, told in zip(nodes, stories or [()] * len(nodes), strict=True)
        ]

    def usual(self) -> Usual:
        """What explanations set a value against."""
        return Usual(self.signature, self.reference)

    def sampled_embeddings(self, run: Executor, nodes: Nodes) -> Tensor:
        """Of a few nodes, on the host, at the cost of batches and not of a pass."""
        return self.network.sampled_embeddings(run, nodes)

    @property
    def reach(self) -> int:
        """How many hops away a node can be and still change a score."""
        operators = {operator.name: operator for operator in self.all_operators()}

        def of(name: str) -> int:
            if (operator := operators.get(name)) is None:
                return 0
            own = max(map(of, operator.reads), default=0)
            gathered = max((of(other) + operator.gather_hops for other in operator.gathers), default=0)
            return operator.hops + max(own, gathered)

        return of(self.head.name)
