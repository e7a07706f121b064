"""The programs whose runs the first release recorded. They must go on doing exactly this: the runs are replayed.

They follow that release's manual. Every secret here is a dummy.
"""

import asyncio
import os
import time
from contextlib import suppress

from pydantic import BaseModel, SecretStr

from loopledger.engine import CallFailed, Loop, Spend, effect, idempotency_key, stop
from loopledger.engine.chat import Reply, chat
from loopledger.loops.grasp import Move, Strategy, grasp_loop
from loopledger.loops.improve import improve_loop
from loopledger.loops.refine import refine_loop
from loopledger.loops.spearpoint import Attempt, spearpoint_loop

ENVIRONMENT = {
    "SAMPLE_API_KEY": "sk-dummy-4fT9xQ2mL7vB1nR8cK3w",
    "OPENAI_API_KEY": "sk-dummy-8hJ2pZ6sD0gY5uE1aN7q",
    "PARTITION_KEY": "customer_region",
    "DATABASE_URL": "postgresql://shop:dummy-9Vb3Xk7Qw2Lp@db.invalid/shop",
}


class Service:
    """The outside world. It keeps each call that really reached it, with its idempotency key."""

    def __init__(self):
        self.calls = []

    def receive(self, call, key):
        self.calls.append((call, key))


service = Service()


def serve(*words):
    call = " ".join(map(str, words))
    service.receive(call, idempotency_key())
    return call


def paid(fn, **terms):
    return effect(fn, reserve=0.02, cost=Spend(usd=0.01, tokens=5), **terms)


class Work(BaseModel):
    results: list[str] = []


def new_loop(name, state=Work, rules=None):
    rules = rules or [stop.budget(usd=5), stop.max_iterations(2)]
    return Loop(name, state=state, stop=rules, source=f"programs.py:{name}")


def wrap_up(iteration: int) -> str:
    return serve("wrap_up", iteration)


def completed(state, ctx, *results):
    """A step's last call, which a run that was cut off in the step has still to make."""
    return {"results": [*state.results, *results, ctx.call(paid(wrap_up), ctx.iteration)]}


# An ordinary loop: random draws, the clock, memories, a caught failure and a question.


class Errand(Work):
    ask_in: int = 0
    recalled: int = 0


def quote(iteration: int, lot: int) -> str:
    return serve("quote", iteration, lot)


def haggle(iteration: int) -> str:
    raise ConnectionError(f"no answer to {serve('haggle', iteration)}")


def inspect(iteration: int) -> str:
    return serve("inspect", iteration)


errand = new_loop("errand", Errand, [stop.budget(usd=5), stop.max_iterations(3)])


@errand.phase
def shop(state, ctx):
    quoted = ctx.call(paid(quote), ctx.iteration, ctx.random.randrange(1000))
    with suppress(CallFailed):
        ctx.call(paid(haggle), ctx.iteration)
    if ctx.deps == "fail" and ctx.iteration == 2:
        raise RuntimeError("the shop is shut")
    ctx.remember(f"The shop gave {quoted}.", strategy="shop", success=True)
    return completed(state, ctx, quoted)


@errand.phase
def approve(state, ctx):
    ctx.now()
    recalled = len(ctx.recall("shop"))
    results = [ctx.call(paid(inspect), ctx.iteration)]
    if ctx.iteration == state.ask_in:
        results.append(f"approved: {ctx.ask('Buy it?', bool)}")
    ctx.observe(score=ctx.iteration)
    return {"results": [*state.results, *results], "recalled": recalled}


# Gathered branches, two and two of which make equal calls.


def fetch(iteration: int, page: str) -> str:
    return serve("fetch", iteration, page)


def summarise(branch: int, text: str) -> str:
    return serve("summarise", branch, text)


gathered = new_loop("gathered")


@gathered.phase
async def read(state, ctx):
    async def branch(number, page):
        return await ctx.acall(paid(summarise), number, await ctx.acall(paid(fetch), ctx.iteration, page))

    summaries = await asyncio.gather(*map(branch, range(4), ["slow", "quick", "slow", "quick"]))
    return {"results": [*state.results, *summaries]}


# Keys that the release masked.


def search(iteration: int, key: str) -> str:
    return serve("search", iteration)


def translate(iteration: int, token: SecretStr) -> str:
    return serve("translate", iteration)


masked_keys = new_loop("masked_keys")


@masked_keys.phase
def use_keys(state, ctx):
    found = ctx.call(paid(search), ctx.iteration, os.environ["SAMPLE_API_KEY"])
    translated = ctx.call(paid(translate), ctx.iteration, token=SecretStr("tok-dummy-5Rm8Wc1Hy6Tz3Fd9"))
    return completed(state, ctx, found, translated)


# Plain words that the release masked: as arguments, in results, and in the arguments made from those results.


def describe(iteration: int, column: str) -> list[str]:
    serve("describe", iteration)
    return ["id", column]


def count(iteration: int, columns: list[str]) -> str:
    return serve("count", iteration)


def log_in(iteration: int, password: SecretStr) -> dict[str, str]:
    serve("log_in", iteration)
    return {"role": "admin"}


def grant(iteration: int, role: str, page: str) -> str:
    return serve("grant", iteration)


masked_words = new_loop("masked_words")


@masked_words.phase
def use_words(state, ctx):
    columns = ctx.call(paid(describe), ctx.iteration, "customer_region")
    counted = ctx.call(paid(count), ctx.iteration, columns)
    session = ctx.call(paid(log_in), ctx.iteration, SecretStr("admin"))
    granted = ctx.call(paid(grant), ctx.iteration, session["role"], "/admin/users")
    return completed(state, ctx, counted, granted)


# Secrets that the release stored in clear, in arguments and in the state.


class Connected(Work):
    database: str = ""


def query(iteration: int, url: str) -> str:
    return serve("query", iteration)


def post(iteration: int, headers: dict[str, str]) -> str:
    return serve("post", iteration)


def geocode(iteration: int, api_key: str) -> str:
    return serve("geocode", iteration)


clear_secrets = new_loop("clear_secrets", Connected)


@clear_secrets.phase
def use_secrets(state, ctx):
    url = os.environ["DATABASE_URL"]
    rows = ctx.call(paid(query), ctx.iteration, url)
    posted = ctx.call(paid(post), ctx.iteration, headers={"Authorization": "Bearer dummy-2Gs7Nj4Ue9Ko1Ix6"})
    place = ctx.call(paid(geocode), ctx.iteration, api_key="dummy-6Ya1Pq8Cv3Mh5Bt0")
    return completed(state, ctx, rows, posted, place) | ({} if state.database else {"database": url})


# A result that later steps take from the cache.


def exchange_rate(currency: str) -> str:
    return serve("exchange_rate", currency)


cached = new_loop("cached")


@cached.phase
def convert(state, ctx):
    return completed(state, ctx, ctx.call(paid(exchange_rate, cache=True), "EUR"))


# A cost with no reserve, which the release let pass the budget.


def render(iteration: int, side: str) -> str:
    return serve("render", iteration, side)


unreserved = new_loop("unreserved", rules=[stop.budget(usd=1)])


@unreserved.phase
def draw(state, ctx):
    metered = effect(render, cost=lambda _: 0.4)
    return {"results": [*state.results, *(ctx.call(metered, ctx.iteration, side) for side in ("front", "back"))]}


# A phase that cycles past the timeout, which the release checked only on the way back to the first.


def poll(turn: int) -> str:
    time.sleep(0.1)
    return serve("poll", turn)


overdue = new_loop("overdue", rules=[stop.timeout(0.15)])


@overdue.phase
def submit(state, ctx):
    return None


@overdue.phase(next=["wait", "submit"])
def wait(state, ctx):
    results = [*state.results, ctx.call(paid(poll), len(state.results))]
    if len(results) == 5:
        ctx.goto("submit")
    return {"results": results}


# A user's model as an argument.


class Item(BaseModel):
    name: str
    quantity: int = 1


class Order(BaseModel):
    number: int
    items: list[Item]
    note: str | None = None


def place(order: Order) -> str:
    return serve("place", order.number)


ordering = new_loop("ordering")


@ordering.phase
def buy(state, ctx):
    order = Order(number=ctx.iteration, items=[Item(name="tea"), Item(name="cups", quantity=6)])
    return completed(state, ctx, ctx.call(paid(place), order))


# A call that must not be made twice.


def transfer(iteration: int) -> str:
    return serve("transfer", iteration)


paying = new_loop("paying")


@paying.phase
def pay(state, ctx):
    inspected = ctx.call(paid(inspect), ctx.iteration)
    return completed(state, ctx, inspected, ctx.call(paid(transfer, at_most_once=True), ctx.iteration))


# A chat, whose replies are kept in the state and passed to another call.


class Conversation(Work):
    replies: list[Reply] = []


def reply_to(request):
    """What the chat server says."""
    prompt = request["messages"][-1]["content"]
    service.receive(f"chat {prompt}", None)
    return f"{prompt} Done."


def grade(reply: Reply) -> str:
    return serve("grade", reply.text)


def chatting(url):
    ask = chat("small", price=(1, 2), base_url=url, max_tokens=50, temperature=0)
    loop = new_loop("chatting", Conversation)

    @loop.phase
    def talk(state, ctx):
        messages = [*(reply.message for reply in state.replies), {"role": "user", "content": f"Turn {ctx.iteration}."}]
        reply = ctx.call(ask, messages)
        return completed(state, ctx, ctx.call(paid(grade), reply)) | {"replies": [*state.replies, reply]}

    return loop


# The shipped loops.

PUZZLE = "000000680002050000080004000050700030970010020040006001024000000600001208000008090"
SOLUTION = "435192687162857349789634512251789436976413825348526971824975163697341258513268794"


def suggest(grid: str) -> list[int]:
    serve("suggest", grid)
    cell = grid.index("0")
    return [cell, int(SOLUTION[cell])]


def ask_adviser(board, ctx):
    cell, digit = ctx.call(paid(suggest), board.grid)
    yield Move.place(cell, digit, "The adviser says so.", confidence=0.9)


def advised_grasp():
    return grasp_loop(strategies=["naked-single", "hidden-single", Strategy("adviser", ask_adviser), "guess"])


NEEDED = ["price", "address", "hours", "phone"]


def generate(task: str) -> str:
    serve("generate", task)
    return "Flyer: price"


def validate(draft: str):
    serve("validate", draft)
    missing = [word for word in NEEDED if word not in draft]
    return {"confidence": 1 - len(missing) / len(NEEDED), "feedback": missing}


def add_missing(draft, feedback):
    return f"{draft} {feedback.text.splitlines()[0]}"


def mend(draft, feedback) -> str:
    serve("mend", draft)
    return add_missing(draft, feedback)


def flyer():
    return refine_loop(generate=paid(generate), validate=paid(validate), refine=paid(mend))


def flyer_by_chat(url):
    rewrite = chat("small", price=(1, 2), base_url=url, max_tokens=50, prompt=add_missing)
    return refine_loop(generate=paid(generate), validate=paid(validate), refine=rewrite.then(Reply.whole_text))


WORDS = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "oak"]


def look_up(candidate, task, seed):
    serve("look_up", candidate["fix_case"], candidate["shorten"], candidate["retries"], task, seed)
    typed = task.lower() if candidate["fix_case"] == "on" else task
    return Attempt(passed=typed[: candidate["shorten"]] in WORDS, usd=0.01)


def tuning():
    return spearpoint_loop(
        components={"fix_case": ["off", "on"], "shorten": [None, 2], "retries": [0, 1, 2]},
        start={"fix_case": "on", "shorten": 2, "retries": 0},
        attempt=effect(look_up, reserve=0.01),
        tasks=[*WORDS[:4], *map(str.upper, WORDS[4:])],
        trials=1,
        target_snr=1,
        budget_usd=2,
        max_iterations=3,
    )


# The proposer drops a line. Like the service, it notes each call: in the file `proposals` beside the repository.
PROPOSE = """echo "propose from $(grep -c . notes.txt) lines" >> "$LOOPLEDGER_REPO/../proposals"
tail -n +2 notes.txt > shorter && mv shorter notes.txt
echo Drop a line
echo spent_usd: 0.25"""


def shortening(repository):
    return improve_loop(
        repository,
        propose=PROPOSE,
        gate="test -s notes.txt",
        measure="sh measure.sh",
        protect=["measure.sh"],
        minimize=True,
        reserve=0.5,
    )


def loop_of(run_id, url, repository):
    """The loop of a recorded run, given the chat server's URL and the repository to improve."""
    makers = {
        "chatting": lambda: chatting(url),
        "grasp": grasp_loop,
        "advised_grasp": advised_grasp,
        "refine": flyer,
        "refine_by_chat": lambda: flyer_by_chat(url),
        "spearpoint": tuning,
        "improve": lambda: shortening(repository),
    }
    name = run_id.partition("-")[0]
    return makers[name]() if name in makers else globals()[name]


ANSWERS = {
    "errand-waiting": True,
    "paying-killed": {"happened": False},
    "paying-waiting": {"happened": True, "result": "transfer 2, says the bank"},
}


def go_on(ledger, loop, run_id):
    """Take a run to its end, as its user would."""
    run = ledger.resume(loop, run_id)
    if run_id in ANSWERS:
        assert run.status == "waiting"
        ledger.answer(run_id, ANSWERS[run_id], by="tests")
        run = ledger.resume(loop, run_id)
    return run
