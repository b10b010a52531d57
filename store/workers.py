"""Which of a command's devices the present thread works on."""

from contextvars import ContextVar

WORKER = ContextVar("worker", default=0)
"""The number of this worker of the local cluster. Outside one, it is 0."""
