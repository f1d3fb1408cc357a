"""How the parts of the engine send messages and hand out slow work, without doing any I/O themselves."""

from collections.abc import Callable

from msgspec import Struct

from koopline_edge.arrays import Plain


class Message(Struct, frozen=True, gc=False, omit_defaults=True):
    # The place in tracking's order of the row that caused it. Messages go out in that order.
    order: int
    # The topic below `koopline/<line>/`.
    topic: str
    payload: bytes
    retain: bool = False
    # The arrival time after which it must not be sent.
    expires: int | None = None
    # When it was made and when it expires by the box's clock, which differs from arrivals once it is set back.
    life_on_box: tuple[int, int] | None = None


class Job(Struct, frozen=True):
    owner: str
    key: str
    # It may run on another thread, so it reads only copies and the model.
    work: Callable[[], Plain]


class Outlet:
    """Collects a batch's messages and jobs."""

    def __init__(self, run: str, *, inline_jobs: bool) -> None:
        # Starts every id, so that ids from different state folders differ.
        self.run = run
        # How far arrivals run ahead of the box's clock, after that was set back.
        self.clock_ahead = 0
        self._inline_jobs = inline_jobs
        self._messages: list[Message] = []
        self._jobs: list[Job] = []

    def publish(self, *messages: Message) -> None:
        self._messages.extend(messages)

    def submit(self, job: Job) -> Plain | None:
        """Returns the job's result where jobs run inline. Otherwise a `JobResult` event will bring it."""
        if self._inline_jobs:
            return job.work()
        self._jobs.append(job)
        return None

    def take(self) -> tuple[list[Message], list[Job]]:
        messages, jobs = self._messages, self._jobs
        self._messages, self._jobs = [], []
        messages.sort(key=lambda message: message.order)
        return messages, jobs
