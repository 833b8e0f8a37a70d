"""Encoders, and the stages that their layers are made of."""

from ocgnn_scale.models.encoder import ENCODERS, Encoder

__all__ = ["ENCODERS", "Encoder"]
