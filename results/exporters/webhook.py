"""Posts a check to a Slack-style webhook when its outcome changes. The address is a secret: no text may hold it."""

import hashlib
import html
import json
import re
import urllib.request
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec

from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.core.naming import counted
from collbench.core.records import CIRCUMSTANCES
from collbench.core.series import key_of
from collbench.core.terminal import printable, tell
from collbench.results.exporters.check import in_full
from collbench.results.history.check import HistoryCheck
from collbench.results.history.regressions import Regression

STATE_FILE = ".webhook.json"
_TIMEOUT_SECONDS = 10
_MOST_WAITING, _MOST_LINES, _LONGEST_LINE = 30, 8, 400
# These would end the code block, or be a mention in a client that reads names in it.
_MARKUP = str.maketrans({"`": "'", "@": "@\N{ZERO WIDTH SPACE}"})


@dataclass
class _State:
    outcome: list[list[str]] = field(default_factory=list)  # for each thing that is wrong, the series that show it
    waiting: list[str] = field(default_factory=list)  # the messages that have not arrived yet, oldest first


def validate_address(address: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(address)
        if re.fullmatch(r"https?://[!-~]+", address) and parts.hostname and parts.port != 0 and not parts.username:
            return
    raise UsageError("the webhook must be an http:// or https:// address, with no login and no spaces")


def post_changes(address: str, folder: Path, check: HistoryCheck | None, problem: str | None) -> None:
    """There is no check where `problem` is that the history cannot be read."""
    state, outcome = _read_state(folder / STATE_FILE), _outcome(check, problem)
    if _has_news(outcome, state.outcome) or _has_news(state.outcome, outcome):
        state.waiting = [*state.waiting, _message(folder, check, problem)][-_MOST_WAITING:]
    state.outcome = outcome
    while True:
        # Before each post, so that a job which is killed meanwhile loses nothing.
        replace_file(folder / STATE_FILE, json.dumps(asdict(state)).encode())
        if not state.waiting:
            return
        if why := _post(address, state.waiting[0]):
            tell(f"Warning: the webhook {why}. The next run will post {counted(len(state.waiting), 'message')} again.")
            return
        del state.waiting[0]


def _read_state(path: Path) -> _State:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_State)
    except FileNotFoundError:
        return _State()
    except (OSError, msgspec.DecodeError):
        return _State(outcome=[["unknown"]])  # so that whatever holds now is posted


def _outcome(check: HistoryCheck | None, problem: str | None) -> list[list[str]]:
    outcome = [["measuring failed" if check else "not checked"]] if problem else []
    if check:
        for name in ("regressions", "unconfirmed"):
            outcome += [sorted({_name(check, name, each) for each in line.members}) for line in check.sections[name]]
    return outcome


def _name(check: HistoryCheck, section: str, each: Regression) -> str:
    """Not the line's id: noise moves a line's first size and its date, and may turn a step into a drift."""
    series = key_of(check.history.sweeps[each.sweep], without=CIRCUMSTANCES), each.size_bytes
    absence = each.kind if each.change is None else None
    what = each.hosts if each.kind == "node" else (series, absence)
    return hashlib.sha256(repr((section, what)).encode()).hexdigest()[:12]


def _has_news(outcome: list[list[str]], other: list[list[str]]) -> bool:
    known = {name for names in other for name in names}
    return any(known.isdisjoint(names) for names in outcome)


def _message(folder: Path, check: HistoryCheck | None, problem: str | None) -> str:
    lines = [f"{folder.absolute()}", *filter(None, [problem, check.summary if check else None])]
    word = "FAILED"
    if check:
        word = word if problem else {0: "passed", 1: word, 3: "unconfirmed"}[check.exit_code]
        found = [f"regression {line.id}: {in_full(line)}" for line in check.regressions]
        found += [f"unconfirmed {line.id}: {in_full(line)}" for line in check.unconfirmed]
        lines += found[:_MOST_LINES] + [f"and {len(found) - _MOST_LINES} more"] * (len(found) > _MOST_LINES)
    # Slack has no escape for * and _, but reads no emphasis in a code block. It reads <...> even there.
    block = "\n".join(printable(line)[:_LONGEST_LINE] for line in lines).translate(_MARKUP)
    return f"collbench nightly: {word}\n```\n{html.escape(block, quote=False)}\n```"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and the message would be lost in silence."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(address: str, text: str) -> str | None:
    """Why it did not arrive. An error's own text is left out, since it may quote the address."""
    headers = {"Content-Type": "application/json", "User-Agent": "collbench"}
    request = urllib.request.Request(address, json.dumps({"text": text}).encode(), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        return f"answered with status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        return f"could not be reached ({type(cause if isinstance(cause, Exception) else error).__name__})"
    return None
