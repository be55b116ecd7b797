"""Runs other people's code in a child that is confined, limited and cannot outlive us."""

from trt_runner.isolation.sandbox.child import Child
from trt_runner.isolation.sandbox.shell import Finished, run_shell, sandbox_problem
from trt_runner.isolation.sandbox.terms import Command, Isolation

__all__ = ["Child", "Command", "Finished", "Isolation", "run_shell", "sandbox_problem"]
