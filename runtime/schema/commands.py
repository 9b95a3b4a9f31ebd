"""What Python hands to the store, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, Field

from ...tools.approval import Approval
from ...tools.context import Usage
from ...tools.definition import Tool
from ...tools.identity import Identity
from ...tools.results import to_text
from . import events as ev
from .events import AnyEvent, Event
from .questions import Question
from .runs import Failure, Fork, Said, TaskSpec

T = TypeVar("T")


class Submission(Identity, frozen=True):
    """A run's `run.submitted` event."""

    entry: str
    goal: str
    input: Any = None
    files: list[dict[str, Any]] = Field(default=[])
    limits: dict[str, Any] = Field(default={})
    """Those that the request set."""
    traceparent: str | None = None
    session: str | None = None
    label: str | None = None
    untrusted: str | None = None
    history: list[Said] = Field(default=[])
    origin: str | None = None
    """The way by which it came in, if not `POST /v1/runs`."""
    fork: Fork | None = None

    @classmethod
    def of(cls, journal: Sequence[Event]) -> Self:
        """Reads the submission from a run's journal, of which it is always the first event."""
        return cls(**journal[0].data)

    @cached_property
    def input_text(self) -> str:
        """The input as a model is shown it. It is kept, since each of a map's items is shown its start."""
        return "" if self.input is None else to_text(self.input)


@dataclass(frozen=True)
class NewTask:
    spec: TaskSpec
    after: Sequence[str] = ()
    """Those of its needs that are created along with it. Any others have ended."""
    always: bool = False
    """It runs whatever became of them."""
    vital: bool = False
    """The run fails unless it succeeds."""


@dataclass(frozen=True)
class CallGrant:
    """What the policies made of a call."""

    untrusted: str | None = None
    data_scope: dict[str, list[Any]] = field(default_factory=dict)
    signed: Sequence[tuple[str | None, bool]] = ()
    """The `approver` and `self_approval` of each approval that it needed."""


@dataclass(frozen=True)
class Rewrite:
    """The names of the arguments that policies have replaced, and their values in encrypted form."""

    replaced: list[str]
    sealed: str


@dataclass(frozen=True)
class NewApproval:
    id: str
    agent: str
    tool: str
    args: dict[str, Any]
    reason: str
    approval: Approval
    rewrite: Rewrite | None = None


@dataclass(frozen=True)
class NewCall:
    id: str
    agent: str
    args: dict[str, Any]
    idempotency_key: str
    callee: Tool | TaskSpec | Question
    """A sub-agent's call is a child task."""
    timeout: float
    grant: CallGrant = field(default_factory=CallGrant)
    is_guarded: bool = False
    """Interceptors have had a say, and get another if it has to wait."""
    rewrite: Rewrite | None = None


@dataclass(frozen=True)
class TaskResult:
    """How a task ended, and what follows from that."""

    output: Any = None
    error: Failure | None = None
    answers: Literal["whole", "part"] | None = None
    """Whether the output is the run's, or one key of the run's."""
    tasks: Sequence[NewTask] = ()
    run_error: Failure | None = None
    stops_run: bool = False
    """Its error fails the whole run at once."""
    untrusted: str | None = None
    """What the task came upon outside its conversation. The tasks that follow are marked with it."""


@dataclass(frozen=True)
class Outage:
    """Why a task is parked until its model may be back, and for how long."""

    model: str
    code: str
    message: str
    ms: int


@dataclass(frozen=True)
class Spend:
    """What one model call used. It also settles what was reserved for it."""

    agent: str
    model: str
    input: int = 0
    output: int = 0
    cost: float = 0
    calls: int = 1
    estimated: bool = False
    unpriced: bool = False


@dataclass(frozen=True)
class Reservation:
    agent: str
    model: str
    input: int
    output: int
    least: int
    """The shortest cap on the reply that is worth a call."""
    enough: int
    """A cap that the call takes at once, rather than wait for other calls to leave it a higher one."""
    usual: int
    """The least output that an attempt is charged if it breaks off."""
    input_cost: float
    output_price: float


Budgets = dict[str, dict[str, float]]
"""The most `tokens` and `cost` for the `run` and for the `tenant`, as far as they are limited."""


@dataclass
class Progress:
    """What a worker has added to a task and not yet recorded."""

    events: list[AnyEvent] = field(default_factory=list)
    spends: list[Spend] = field(default_factory=list)
    answered: list[tuple[dict[str, Any], Failure | None]] = field(default_factory=list)
    """The calls that went to no pool, for the audit."""


@dataclass(frozen=True)
class Claim:
    """The right to work on one item. It lapses when the store forgets the fence."""

    item: str
    fence: str
    trace_id: str

    @property
    def run_id(self) -> str:
        return self.item.split("/")[0]

    @property
    def task_id(self) -> str:
        return self.item.split("/")[1]


class FanOut(BaseModel):
    """How far a task that is spread over items has got."""

    stage: int
    size: int
    size_before: int = 0
    stored: int
    begun: int
    failed: int
    tolerated: int


@dataclass(frozen=True)
class ClaimedTask(Claim):
    attempt: int
    submission: Submission
    spec: TaskSpec
    conversation: list[AnyEvent]
    fan_out: FanOut | None = None
    has_setbacks: bool = False
    """A call of the run had failed or been refused by the time of the claim."""
    messages: list[ev.DecisionClosed] = field(default_factory=list)
    """The `decision.closed` event of each time that the run was resumed with a text."""


@dataclass(frozen=True)
class ClaimedCall(Claim):
    call_id: str
    agent: str
    tool: str
    args: dict[str, Any]
    idempotency_key: str
    file_ids: list[str]
    usage: Usage
    caller: Identity
    grant: CallGrant
    reconciling: bool
    submission: Submission | None
    """Given if the call must be put to the policies again."""
    sealed: str | None = None


@dataclass(frozen=True)
class ClaimBatch(Generic[T]):
    claims: list[T]
    backlog: int


@dataclass(frozen=True)
class Notice:
    fence: str
    kind: Literal["event", "stop", "drop"]
    event: AnyEvent | None = None
