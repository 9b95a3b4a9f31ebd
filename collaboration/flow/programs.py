"""Makes the program of a workflow's task: the workflow's own function, between its input and its output."""

import asyncio
import logging
from typing import Any

from ...errors import ToolError, TrigaError
from ...runtime.agent import Agent
from ...runtime.loop.active_task import TaskFailed
from ...runtime.output import UnusableReply
from ...runtime.redaction.logs import current_arguments
from ..task_context import TaskContext
from ..workflow import bind_input
from .execution import Execution, Program
from .flow import Flow

log = logging.getLogger(__name__)


def workflow_program(context: TaskContext, holder: Agent) -> Program:
    """Returns the program, which gives the workflow's output as JSON, or raises `TaskFailed`."""
    workflow, files, input = context.workflow, context.files, context.input

    async def program(execution: Execution) -> Any:
        current_arguments.set(input)
        try:
            arguments = bind_input(workflow.name, workflow.signature, input, files)
        except ToolError as error:
            raise TaskFailed(error.message, code="bad_input") from None
        try:
            output = await workflow.start(Flow(execution, context, holder), arguments)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if execution.loop.is_closed():
                raise
            raise _failure_of(workflow.name, error) from None
        try:
            return workflow.output.dump(workflow.output.checked(output, files))
        except (UnusableReply, TrigaError, ValueError) as fault:
            raise TaskFailed(
                f"What {workflow.name} returned is not its output. {fault}", code="bad_output"
            ) from None

    return program


def _failure_of(name: str, error: BaseException) -> TaskFailed:
    """A step's error keeps its code, so that callers can tell a denial or a timeout from a fault."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TrigaError):
        return TaskFailed(error.message, code=error.code)
    log.warning("The workflow %s raised", name, exc_info=error)
    return TaskFailed(
        f"{name} raised {type(error).__name__}: {error}".removesuffix(": "), code="workflow_failed"
    )
