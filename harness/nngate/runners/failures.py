"""Finds the status and the cause of a failure in what the toolchain printed."""

import re
import signal
from collections.abc import Iterator, Sequence

from nngate.cache import digest
from nngate.config.facts import Facts
from nngate.config.tools import Tool
from nngate.errors import one_line, printable
from nngate.processes.log import last_words
from nngate.processes.process import Ended
from nngate.results import Outcome, Signature, Stage, Status
from nngate.wording import gist
from nngate.worker import log_marks

# A wrapper script passes on its child's death as 128 + the signal.
FATAL = (
    *(signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV),
)
_SHELL_WORDS = {
    "segmentation fault": "SIGSEGV",
    "段错误": "SIGSEGV",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "trace/breakpoint trap": "SIGTRAP",
    "aborted": "SIGABRT",
    "已放弃": "SIGABRT",
    "killed": "SIGKILL",
}
_SHELL_LINE = re.compile(
    rf"(?:^|: +\d+ )({'|'.join(map(str.capitalize, _SHELL_WORDS))})(?= ?\(|  |\r?$)", re.MULTILINE
)
_SIGNAL_WORDS = re.compile(
    r"(segmentation fault|bus error|illegal instruction|floating point exception)(?! handl)"
    r"|(?:(?:died|killed|terminated|crashed) (?:by|with|of|from|due to)|received|caught|fatal)"
    r" (?:signal:? (\d+)|(?:signal:? |<Signals\.)?((?-i:SIG[A-Z]+)))"
    r"|(?:exit(?:ed)?(?: with)?(?: code| status)?|returncode)[ :=]+(-\d+|1\d\d)\b",
    re.IGNORECASE,
)
_OUT_OF_MEMORY = (r"std::bad_alloc", r"^MemoryError\b", r"Cannot allocate memory")
_COMPLAINT = re.compile(r"(?i:error|fatal|fail|assert|what\(\)|错误|失败)|^E |\[E[:\]]")
_WARNING = re.compile(r"(?i:warn|\bnote\b|\binfo\b|\bdebug\b|警告)|^[WID](?: |\d{4})|\[[WIV][:\]]")
# Such as "compile returned -1" or "build failed".
_BARE_FAILURE = re.compile(
    r"(?i)(?:returned|code|status|ret|errno)\W*\d+\W*$|(?:failed|failure|stopped|terminated|失败)\W*$"
    r"|wrote no \S+$"
)
_LONGEST_CAUSE, _LINES_KEPT = 200, 3


def stage_output(log: str) -> str:
    """A worker's output in its last stage, without warnings or Python's traceback."""
    printed = log.rpartition(log_marks.STAGE)[2].partition("\n")[2]
    return "\n".join(_lines(re.split(f"{log_marks.RAISED}|Fatal Python error", printed)[0]))


def ended(stage: Stage, how: Ended, printed: str) -> Outcome:
    """The outcome for a process that died, or was killed for exceeding a limit."""
    last = last_words(printed) if how.status is Status.CRASH and not how.signal else ""
    # A process that exits or aborts says why. Output before other signals is unrelated.
    gave_up = how.status is Status.CRASH and how.signal in (None, "SIGABRT")
    complaints = [line for line in _lines(printed)[-_LINES_KEPT:] if _COMPLAINT.search(line)]
    signature = Signature.of(how.cause, _cause(complaints) if gave_up and complaints else None)
    detail = ": ".join(filter(None, [how.detail, last]))
    return Outcome(how.status, stage, detail, how.signal, signature)


def reported(stage: Stage, message: str, printed: str, facts: Facts) -> Outcome:
    """The outcome for a failure that the toolchain reports, in `message` or in `printed`."""
    texts = (message, printable(printed))
    if name := next((name for text in texts for name in _signals(text)), None):
        return _child_crashed(stage, name, message)
    # A command's message only repeats the last line that it printed.
    for text in texts[::-1] if message.endswith(last_words(printed) or "\0") else texts:
        for pattern in facts.unsupported:
            if match := re.search(pattern, text, re.MULTILINE):
                return _refusal(stage, match, message)
    if any(
        re.search(p, text, re.M) for p in (*_OUT_OF_MEMORY, *facts.out_of_memory) for text in texts
    ):
        return Outcome(Status.OOM, stage, one_line(message))
    said = gist(message)  # A log often repeats the message, behind a heading of its own.
    lines = [line for line in _lines(printed) if gist(line)[-40:] not in said]
    telling = [line for line in lines if _COMPLAINT.search(line)][-_LINES_KEPT:]
    if _BARE_FAILURE.search(message):  # Then the cause is in the line that was printed last.
        telling += lines[-1:]
    words = _cause([message, *telling])
    return Outcome(Status.ERROR, stage, one_line(message), signature=Signature.of(words=words))


def only_logged(stage: Stage, printed: str, facts: Facts) -> Outcome | None:
    """A failure that the toolchain printed, though each of its calls returned. Else None."""
    found = (re.search(pattern, printable(printed), re.MULTILINE) for pattern in facts.failed)
    match = next(filter(None, found), None)
    return (
        reported(stage, f"it reported success, and logged: {match[0]}", "", facts)
        if match
        else None
    )


def refusal_in(printed: str, facts: Facts) -> Outcome | None:
    """A refusal that a compiler printed, though it exited with 0. Else None."""
    found = (re.search(pattern, printable(printed), re.MULTILINE) for pattern in facts.unsupported)
    match = next(filter(None, found), None)
    return _refusal(Stage.CONVERT, match, match[0]) if match else None


def hidden_crash(stage: Stage, printed: str) -> Outcome | None:
    """A crash that a shell printed, though the wrapper script exited with 0. Else None."""
    for match in _SHELL_LINE.finditer(printed):
        if match[1] != "Killed":  # Scripts kill their own helpers.
            return _child_crashed(stage, _SHELL_WORDS[match[1].lower()], "exited with code 0")
    return None


def _child_crashed(stage: Stage, name: str, message: str) -> Outcome:
    detail = one_line(f"a program that it started was killed by {name}: {message}")
    return Outcome(Status.CRASH, stage, detail, name, Signature(name))


def _signals(text: str) -> Iterator[str]:
    yield from (_SHELL_WORDS[match[1].lower()] for match in _SHELL_LINE.finditer(text))
    fatal = {number: each.name for each in FATAL for number in (-each, 128 + each)}
    for words, number, name, code in _SIGNAL_WORDS.findall(text):
        found = _SHELL_WORDS.get(words.lower()) or name or fatal.get(int(code or f"-{number or 0}"))
        if found and found in fatal.values():
            yield found


def _refusal(stage: Stage, match: re.Match[str], message: str) -> Outcome:
    text = match.string
    start = text.rfind("\n", 0, match.start()) + 1
    line = text[start : match.end()] + text[match.end() :].partition("\n")[0] or message
    return refused(stage, line, match.groupdict().get("op") or "")


def refused(stage: Stage, message: str, what: str) -> Outcome:
    """An unsupported outcome. `what` is the refused operator or type, if one is named."""
    signature = Signature.of(one_line(what), None if what else _cause([message]))
    return Outcome(Status.UNSUPPORTED, stage, one_line(message), signature=signature)


def forbidden_fallback(tool: Tool, cpu_ops: Sequence[str] | None) -> Outcome | None:
    """The outcome for operators on the CPU, if the option `cpu_fallback` forbids them."""
    if tool.options.get("cpu_fallback") != "fail":
        return None
    if cpu_ops is None:
        detail = f"cpu_fallback is set, and {tool.label} does not tell what runs where"
        return Outcome(Status.LOST, Stage.LOAD, detail)
    if on_cpu := ",".join(dict.fromkeys(cpu_ops)):
        detail = f"{on_cpu} fell back to the CPU"
        return Outcome(Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(on_cpu))
    return None


def _lines(printed: str) -> list[str]:
    """The printed lines without warnings, which vary: many appear only once per process."""
    lines = map(str.strip, printable(printed).splitlines())
    return [line for line in lines if line and not _WARNING.search(line[:60])]


def _cause(lines: list[str]) -> str:
    words = "; ".join(dict.fromkeys(filter(None, map(gist, lines))))
    long = len(words) > _LONGEST_CAUSE
    return f"{words[:_LONGEST_CAUSE]} {digest(words.lower())}" if long else words
