"""The sentences that the terminal summary and the HTML report share."""

from koopline_trainer.design.findings import Findings, ResponseFinding


def objective(response: ResponseFinding) -> str:
    target = f"{response.wanted:g}" if isinstance(response.wanted, float | int) else ""
    aim = {
        "on-target": f"least spread with the mean held at {target}",
        "weighted": f"least weighted sum of variance and squared distance from {target}",
        "snr-nominal": f"greatest signal-to-noise ratio about {target}",
        "snr-larger": "greatest signal-to-noise ratio, larger is better",
        "snr-smaller": "greatest signal-to-noise ratio, smaller is better",
        "low": "least mean plus one standard deviation",
        "high": "greatest mean less one standard deviation",
    }[response.objective]
    parts = [] if not response.weight else ["least spread" if response.wanted is None else aim]
    if response.lower is not None:
        parts.append(f"mean at least {response.lower:g}")
    if response.upper is not None:
        parts.append(f"mean at most {response.upper:g}")
    return "; ".join(parts)


def outcome_rows(response: ResponseFinding) -> list[tuple[str, str, str]]:
    """What each row is, its mean and its standard deviation, both with their intervals."""
    outcomes = {
        "In the data": response.observed,
        "Before (usual)": response.before,
        "After (advised)": response.after,
    }
    return [
        (label, _with_interval(each.mean, each.mean_interval), _with_interval(each.sd, each.sd_interval))
        for label, each in outcomes.items()
    ]


def control_rows(findings: Findings) -> list[tuple[str, str, str, str]]:
    """Each control's name, usual value, advised setting and range."""
    rows = []
    for control in findings.controls:
        step = (control.high - control.low) / 100
        usual, setting, low, high = (
            _rounded(value, step) for value in (control.usual, control.setting, control.low, control.high)
        )
        name = f"{control.name} (follows {', '.join(control.follows)})" if control.follows else control.name
        rows.append((name, usual, setting, f"{low} to {high}"))
    return rows


def some_names(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _with_interval(value: float, ends: list[float]) -> str:
    step = max(ends[1] - ends[0], 1e-5 * abs(value)) / 2
    return f"{_rounded(value, step)} ({_rounded(ends[0], step)} to {_rounded(ends[1], step)})"


def _rounded(value: float, step: float) -> str:
    """With as many decimals as show `step` to two digits."""
    decimals = min(max(0, 1 - int(f"{step:e}".partition("e")[2])), 15)
    return f"{round(value, decimals) + 0.0:.{decimals}f}"
