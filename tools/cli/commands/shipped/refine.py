"""`loopledger run refine`: the confidence loop on shell commands or a chat endpoint."""

import re
import secrets
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group
from rich.text import Text

from .....engine import BadInput, Run
from .....engine.records import models
from .....loops.inputs import read_at_most
from .....loops.refine.build import rebuild
from .....loops.refine.state import Attempt
from ....wording import safe
from ...jobs import Job, RunOptions, run_jobs
from ...options import option, reading
from ...terminal import note

_SHOWN = 4000  # characters of a draft


@dataclass(frozen=True)
class Commands:
    generate: Annotated[str | None, option("CMD", "Reads the task on standard input and prints a draft.")] = None
    refine: Annotated[
        str | None, option("CMD", "Reads the draft, and the file $LOOPLEDGER_FEEDBACK, and prints the next draft.")
    ] = None
    validate: Annotated[
        list[str] | None,
        option("'[NAME: ]CMD'", "Reads the draft; prints what to mend, then a number from 0 to 1. May be repeated."),
    ] = None
    check: Annotated[
        list[str] | None, option("'[NAME: ]CMD'", "A required validator that passes by exiting 0. May be repeated.")
    ] = None

    def by_name(self) -> dict[str, str]:
        found = {role: text for role, text in (("generate", self.generate), ("refine", self.refine)) if text}
        for kind, given in (("validate", self.validate or []), ("check", self.check or [])):
            for number, text in enumerate(given, 1):
                named = re.fullmatch(r"(\w[\w-]*):\s+(.+)", text, re.DOTALL)
                name, line = named.groups() if named else (kind if len(given) == 1 else f"{kind}-{number}", text)
                if f"{kind} {name}" in found:
                    raise BadInput(f"more than one validator is named {name!r}.")
                if not line.strip():  # an unset shell variable, which as a check would pass every draft
                    raise BadInput(f"--{kind} was given an empty command.")
                found[f"{kind} {name}"] = line
        return found


@dataclass(frozen=True)
class Chat:
    model: Annotated[str | None, option("NAME", "A chat model, for each of the three jobs with no command.")] = None
    price: Annotated[str | None, option("IN,OUT", "The model's dollars for a million tokens, in and out.")] = None
    base_url: Annotated[str | None, option("URL", "Its endpoint. Default: $OPENAI_BASE_URL, or OpenAI's.")] = None
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="The limit on each of its replies.")] = 4096
    judge: Annotated[bool, typer.Option("--judge", help="Let the model judge beside the other validators.")] = False

    def settings(self, has_validator: bool) -> dict[str, Any] | None:
        if self.model is None:
            if self.price or self.base_url or self.judge:
                raise BadInput("--price, --base-url and --judge need --model.")
            return None
        parts = re.split(r"\s*,\s*", (self.price or "").strip())
        if len(parts) != 2 or not all(re.fullmatch(r"\d+\.?\d*|\.\d+", part) for part in parts):
            raise BadInput("--model needs --price IN,OUT in dollars for a million tokens, such as 0.15,0.60 or 0,0.")
        return vars(self) | {"price": [float(part) for part in parts], "judge": self.judge or not has_validator}


def command(
    commands: Commands,
    chat: Chat,
    options: RunOptions,
    task_file: Annotated[str | None, typer.Argument(metavar="INPUT", help="A file with the task, or -.")] = None,
    task: Annotated[str | None, option("TEXT", "The task itself, in place of INPUT.", "--task")] = None,
    draft: Annotated[str | None, option("FILE", "Start from this draft, and generate none.")] = None,
    out: Annotated[Path | None, option("FILE", "Write the best draft here.")] = None,
    screenshot: Annotated[Path | None, option("IMAGE", "Judge the draft as a web page that should look so.")] = None,
    weight: Annotated[list[str] | None, option("NAME=W", "A validator's weight. May be repeated.")] = None,
    scale: Annotated[float, option("N", "The score of a --validate command that means full confidence.")] = 1,
    require: Annotated[list[str] | None, option("NAME", "A validator that must pass. May be repeated.")] = None,
    stage: Annotated[list[str] | None, option("NAME=END", "A stage of your own. Repeat it, lowest first.")] = None,
    stage_validator: Annotated[
        list[str] | None, option("STAGE=NAME", "A validator that judges only in that stage. May be repeated.")
    ] = None,
    instructions: Annotated[
        list[str] | None, option("STAGE=TEXT", "What the refiner is told in that stage. May be repeated.")
    ] = None,
    from_best: Annotated[bool, typer.Option("--from-best", help="After a worse draft, go on from the best.")] = False,
    drafts: Annotated[int, option("N", "Write N drafts at once, and go on with the best.")] = 1,
    embed: Annotated[str | None, option("MODEL", "With --bank, find lessons by meaning too.")] = None,
    target: Annotated[float, option("X", "End at this confidence.", "--threshold", "--target")] = 0.95,
    min_delta: Annotated[float, option("X", "The least gain that is progress.", "--epsilon", "--min-delta")] = 0.01,
    patience: Annotated[int, option("N", "End after N drafts with no progress.", "--stall-after", "--patience")] = 3,
    command_timeout: Annotated[float, option("SECONDS", "The limit on each command or chat request.")] = 600,
    reserve: Annotated[float | None, option("USD", "The most that a command costs. --budget needs it.")] = None,
    reserve_tokens: Annotated[int | None, option("N", "The same, for a budget in tokens.")] = None,
) -> None:
    """Refine a draft from its validators' feedback until it is good enough, stalls, or has had 10 iterations.

    Commands also find the draft and the task in the files $LOOPLEDGER_DRAFT and $LOOPLEDGER_TASK.
    """
    if task is not None and task_file is not None:
        raise BadInput("give the task as INPUT or as --task, not both.")
    task = _text(task_file, "the task (for the text itself, use --task)") if task_file else task or ""
    has_validator = bool(commands.validate or commands.check or screenshot)
    is_unbounded = options.limits.budget is not None and reserve is None and commands.by_name()
    for lacking, flags in (
        (not (task.strip() or draft), "a task: INPUT or --task"),
        (not (commands.generate or draft or chat.model), "--generate, --draft or --model"),
        (not (has_validator or chat.model), "--validate, --check, --screenshot or --model"),
        (not (commands.refine or chat.model), "--refine or --model"),
        (is_unbounded, "--reserve USD under --budget: the most that one command costs, or 0 if they are free"),
        (embed and options.bank is None, "--bank NAME for --embed, as it keeps lessons only in a bank that is named"),
    ):
        if lacking:
            raise BadInput(f"refine needs {flags}.")
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise BadInput(f"--out must name a file in a folder that exists, not {out}.")
    config = {
        "task": task,
        "folder": str(Path.cwd()),
        "commands": commands.by_name(),
        "chat": chat.settings(has_validator),
        "screenshot": screenshot and str(screenshot.absolute()),
        "scale": scale,
        "weights": _numbers("--weight", weight),
        "required": require or [],
        "stages": _numbers("--stage", stage) or None,
        "stage_validators": _by_stage("--stage-validator", stage_validator),
        "instructions": {name: "\n".join(texts) for name, texts in _by_stage("--instructions", instructions).items()},
        "from_best": from_best,
        "drafts": drafts,
        "embed": str(Path(embed).absolute()) if embed and Path(embed).is_dir() else embed,
        "threshold": target,
        "epsilon": min_delta,
        "stall_after": patience,
        "command_timeout": command_timeout,
        "reserve": reserve,
        "reserve_tokens": reserve_tokens,
    }
    job = Job(rebuild(config), {"task": task, "draft": draft and _text(draft, "the draft")})
    if screenshot:
        from .....loops.refine.web.visual import read_image

        read_image(screenshot)  # now, before a draft is paid for
    if job.loop.embed:
        job.loop.embed([task])  # so too for a model that cannot be had
    run_id = f"refine-{secrets.token_hex(4)}" if options.id is None else options.id
    try:
        run_jobs([job], replace(options, id=run_id))
    except typer.Exit:
        if out:
            _save(options.db, run_id, out)
        raise


def _text(name: str, what: str) -> str:
    try:
        text = read_at_most(sys.stdin.buffer if name == "-" else Path(name), 16, what).decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {name!r}, {what}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BadInput(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n")


def _numbers(flag: str, pairs: list[str] | None) -> dict[str, float]:
    found: dict[str, float] = {}
    for pair in pairs or ():
        try:
            name, number = pair.split("=")
            found[name.strip()] = float(number)
        except ValueError:
            raise BadInput(f"{flag} takes a name and a number, such as style=0.5, not {pair!r}.") from None
    return found


def _by_stage(flag: str, pairs: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if not (name and value):
            raise BadInput(f"{flag} takes a stage's name, `=` and a value, not {pair!r}.")
        found.setdefault(name, []).append(value)
    return found


def _save(db: str, run_id: str, out: Path) -> None:
    with reading(db) as ledger:
        best = ledger.get(run_id).best
        if best is None:
            return note(f"No draft counts as the best, so {out} was not written.")
        try:
            out.write_bytes(best.state["draft"].encode())
        except OSError as error:
            raise BadInput(f"cannot write {out}: {error.strerror}. Run {run_id!r} still has the draft.") from None
    return note(f"The best draft is in {out}.")


def step_line(run: Run, step: models.Step) -> str | None:
    return str(Attempt(**run.state["history"][-1])) if run.phase == "feedback" else None


def run_view(run: Run) -> Group | None:
    title, state = ("Best draft", run.best.state) if run.best else ("Latest draft", run.state)
    if (draft := state["draft"]) is None:
        return None
    if run.best and run.best.score < 0 and (blocked := (best := state["history"][-1])["blocked"]):
        title += safe(f": confidence {best['confidence']:.3f}, but it scores below 0 for failing {', '.join(blocked)}")
    more = [f"... and {len(draft) - _SHOWN:,} more characters, which --json gives"] * (len(draft) > _SHOWN)
    return Group(Text(title, "bold"), *(Text(safe(part)) for part in (draft[:_SHOWN].rstrip(), *more)))
