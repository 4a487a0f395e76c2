"""pyACL, which ships with CANN. Only what vLLM-Ascend imports is here."""

from acl import rt

__all__ = ["rt"]
