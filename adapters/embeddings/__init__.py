"""Functions for `Loop(embed=)`."""

from .onnx import local

__all__ = ["local"]
