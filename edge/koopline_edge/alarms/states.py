"""The life of one alarm, after the state diagram of ISA-18.2.

An alarm is born *suppressed*: nobody has been told yet, because its trace is still being worked out, or because
it follows a planned change that is expected to become the new normal. Once announced it is *unacknowledged* until
a person has seen it. If its cause goes first it has *returned*, and still waits to be seen. A *shelved* alarm
stays active but asks for no attention until its time is up, and then asks again.
"""

from enum import Enum


class State(str, Enum):
    SUPPRESSED = "suppressed"
    UNACKNOWLEDGED = "unacknowledged"
    ACKNOWLEDGED = "acknowledged"
    SHELVED = "shelved"
    RETURNED = "returned"
    NORMAL = "normal"


class Change(str, Enum):
    RAISED = "raised"
    # Its priority has risen or its cause is now thought to be another, so it must be seen again.
    WORSENED = "updated"
    ACKNOWLEDGED = "acknowledged"
    SHELVED = "shelved"
    UNSHELVED = "unshelved"
    CLEARED = "cleared"


TRANSITIONS: dict[State, dict[Change, State]] = {
    State.SUPPRESSED: {
        Change.RAISED: State.UNACKNOWLEDGED,
        Change.WORSENED: State.SUPPRESSED,
        Change.CLEARED: State.NORMAL,
    },
    State.UNACKNOWLEDGED: {
        Change.WORSENED: State.UNACKNOWLEDGED,
        Change.ACKNOWLEDGED: State.ACKNOWLEDGED,
        Change.SHELVED: State.SHELVED,
        Change.CLEARED: State.RETURNED,
    },
    State.ACKNOWLEDGED: {
        Change.WORSENED: State.UNACKNOWLEDGED,
        Change.SHELVED: State.SHELVED,
        Change.CLEARED: State.NORMAL,
    },
    State.SHELVED: {
        Change.WORSENED: State.SHELVED,
        Change.SHELVED: State.SHELVED,
        Change.UNSHELVED: State.UNACKNOWLEDGED,
        Change.CLEARED: State.NORMAL,
    },
    State.RETURNED: {Change.ACKNOWLEDGED: State.NORMAL},
    State.NORMAL: {},
}

ACTIVE = frozenset({State.UNACKNOWLEDGED, State.ACKNOWLEDGED, State.SHELVED})
