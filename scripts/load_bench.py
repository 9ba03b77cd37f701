#!/usr/bin/env python3
"""Put load on an OpenAI-compatible server on this machine, and time it from the client's side.

  streams  tokens a second with several streams at once
  turn     time to the first token of a long chat, and of its next turn
  soak     mixed requests from many clients, a fifth of them dropped midway

The result is JSON on standard output. The exit status is 1 if the server misbehaved. Needs only Python.
"""

import argparse
import http.client
import ipaddress
import json
import random
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
WORDS = "river stone light paper window garden music winter table number small green walks finds under with the".split()


class Failure(Exception):
    pass


FAILURES = (Failure, OSError, http.client.HTTPException, json.JSONDecodeError)


@dataclass
class Answer:
    sent: float  # on the monotonic clock
    arrivals: list[float] = field(default_factory=list)  # of each chunk with text, on the same clock
    text: str = ""
    usage: Json = field(default_factory=dict)

    @property
    def wait(self) -> float:
        return self.arrivals[0] - self.sent

    def tokens_between(self, start: float, end: float) -> float:
        """A chunk may hold several tokens, so each counts for an equal share."""
        chunks = sum(start < arrival <= end for arrival in self.arrivals)
        return chunks * int(self.usage["completion_tokens"]) / len(self.arrivals)


@dataclass
class Client:
    host: str
    port: int
    prefix: str
    key: str
    deadline: float
    model: str = ""

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Failure("out of time; see --time-limit")
        return left

    def send(self, path: str, body: Json | None = None) -> closing[http.client.HTTPConnection]:
        connection = http.client.HTTPConnection(self.host, self.port, timeout=self.seconds_left())
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        data = None if body is None else json.dumps({"model": self.model, **body}).encode()
        connection.request("GET" if body is None else "POST", self.prefix + path, data, headers)
        return closing(connection)

    def get(self, path: str) -> str:
        with self.send(path) as connection:
            return accepted(connection.getresponse()).read().decode()

    def events(self, response: http.client.HTTPResponse) -> Iterator[Json]:
        for line in response:
            self.seconds_left()
            if not line.startswith(b"data:"):
                continue
            if line[5:].strip() == b"[DONE]":
                response.read()
                return
            event = json.loads(line[5:])
            if "error" in event:
                raise Failure(f"a stream ended in an error: {event['error']}")
            yield event
        raise Failure("a stream ended without [DONE]")

    def chat(self, messages: list[Json], tokens: int) -> Answer:
        body = {"messages": messages, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        answer = Answer(time.monotonic())
        with self.send(CHAT, body | {"stream": True, "stream_options": {"include_usage": True}}) as connection:
            for event in self.events(accepted(connection.getresponse())):
                answer.usage = event.get("usage") or answer.usage
                for choice in event.get("choices", []):
                    delta = choice.get("delta", {})
                    if delta.get("content") or delta.get("reasoning_content"):
                        answer.arrivals.append(time.monotonic())
                        answer.text += delta.get("content") or ""
        answer.arrivals = answer.arrivals or [time.monotonic()]  # its tokens had no text
        if not answer.usage:
            raise Failure("the server sent no usage, so its tokens cannot be counted")
        return answer


def accepted(response: http.client.HTTPResponse) -> http.client.HTTPResponse:
    if response.status != 200:
        raise Failure(f"status {response.status}: {response.read(300).decode(errors='replace')}")
    return response


def prose(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def new_question(words: int) -> Json:
    """One that no earlier run has left in the server's cache."""
    rng = random.Random()
    return user(f"{rng.randrange(10**6)} Write a story with: {prose(rng, words)}")


def run_streams(client: Client, count: int, tokens: int) -> Json:
    """The decode rate is for the time in which all streams are generating. The overall rate includes the prompts."""
    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(lambda _: client.chat([new_question(2)], tokens), range(count)))
    made = sum(answer.usage["completion_tokens"] for answer in answers)
    whole = max(answer.arrivals[-1] for answer in answers) - min(answer.sent for answer in answers)
    start, end = max(answer.arrivals[0] for answer in answers), min(answer.arrivals[-1] for answer in answers)
    together = sum(answer.tokens_between(start, end) for answer in answers)
    return {
        "tokens": made,
        "decode_tokens_per_second": together / (end - start) if together else 0,  # 0: they never all ran at once
        "overall_tokens_per_second": made / whole,
        "first_token_seconds": statistics.median(answer.wait for answer in answers),
    }


def streams(client: Client, args: argparse.Namespace) -> Json:
    """Medians. The concurrencies take turns, so that a machine's drift touches them alike."""
    client.chat([new_question(2)], 4)
    rounds = [[run_streams(client, n, args.tokens) for n in args.concurrency] for _ in range(args.repetitions)]
    rows = [
        {"streams": count} | {name: round(statistics.median(run[name] for run in runs), 3) for name in runs[0]}
        for count, runs in zip(args.concurrency, zip(*rounds, strict=True), strict=True)
    ]
    return {"streams": rows}


def turn(client: Client, args: argparse.Namespace) -> Json:
    def question(rounds: int) -> Json:
        return user(f"{random.randrange(10**5, 10**6)} " + " ".join(WORDS * rounds))

    short, longer = (client.chat([question(rounds)], 1).usage["prompt_tokens"] for rounds in (1, 2))
    opening = question(max(1, 1 + round((args.prompt_tokens - short) / (longer - short))))
    first = client.chat([opening], 16)
    second = client.chat([opening, {"role": "assistant", "content": first.text}, user("And then?")], 2)
    turns = [
        {
            "prompt_tokens": answer.usage["prompt_tokens"],
            "cached_tokens": (answer.usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            "first_token_seconds": round(answer.wait, 4),
        }
        for answer in (first, second)
    ]
    return {"turns": turns, "times_sooner": round(first.wait / second.wait, 1)}


def soak_request(rng: random.Random) -> tuple[str, Json]:
    """Half of the prompts begin with one of eight shared texts."""
    shared = prose(random.Random(rng.randrange(8)), 24) if rng.random() < 0.5 else ""
    text = f"{shared} {prose(rng, rng.choice([1, 4, 16, 64]))}"
    body: Json = {"max_tokens": rng.randint(1, 32), "stream": rng.random() < 0.6, "temperature": rng.choice([0, 0.8])}
    body |= rng.choice([{}, {}, {"n": 2, "temperature": 1}, {"stop": ["e ", "st"]}, {"seed": 11}])
    if rng.random() < 0.3:
        return COMPLETIONS, body | {"prompt": text} | rng.choice([{}, {"logprobs": 2}])
    history = rng.choice([[], [user(text), {"role": "assistant", "content": prose(rng, 6)}]])
    body |= rng.choice([{}, {}, {"logprobs": True, "top_logprobs": 2}])
    return CHAT, body | {"messages": [*history, user(prose(rng, 4) if history else text)]}


def drop_midway(client: Client, path: str, body: Json, rng: random.Random) -> None:
    """Leaves a stream after a few events, or leaves any request after a short wait, wherever it is by then."""
    with client.send(path, body | {"max_tokens": 400, "ignore_eos": True, "stop": []}) as connection:
        if body["stream"] and rng.random() < 0.7:
            with connection.getresponse() as response:
                for _ in zip(range(rng.randint(1, 8)), client.events(accepted(response)), strict=False):
                    pass
        else:
            time.sleep(rng.choice([0, 0.01, 0.1, 0.5]))


def soak_one(client: Client, index: int) -> str:
    """What became of the request. Every fiftieth is malformed, and must get a 4xx."""
    rng = random.Random(index)
    path, body = soak_request(rng)
    malformed = index % 50 == 1
    try:
        if index % 5 == 0:
            drop_midway(client, path, body, rng)
            return "dropped"
        with client.send(*((CHAT, {"messages": 7}) if malformed else (path, body))) as connection:
            response = connection.getresponse()
            if malformed and 400 <= response.status < 500:
                response.read()
                return "refused"
            accepted(response)
            if malformed:
                raise Failure("a malformed request was accepted")
            replies = list(client.events(response)) if body["stream"] else [json.load(response)]
        ended = [choice for reply in replies for choice in reply.get("choices", []) if choice.get("finish_reason")]
        if len(ended) != body.get("n", 1):
            raise Failure(f"{len(ended)} choices ended, of {body.get('n', 1)}")
        return "answered"
    except FAILURES as error:
        if str(error).startswith("status 429"):
            return "queue_full"
        return f"failed: {error or type(error).__name__}"


def resident_mib(pid: int) -> float:
    return round(int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024, 1)


def pages_left_in_use(client: Client) -> int | None:
    """After up to five seconds for the last dropped requests to end. None if the server is not onebit."""
    for _ in range(50):
        try:
            found = re.search(r"^onebit:pages_in_use (\d+)", client.get("/metrics"), re.MULTILINE)
        except Failure:
            return None
        if found is None or found[1] == "0":
            break
        time.sleep(0.1)
    return int(found[1]) if found else None


def soak(client: Client, args: argparse.Namespace) -> Json:
    outcomes: Counter[str] = Counter()
    memory = []  # after each tenth of the requests, and then at rest
    start = time.monotonic()
    pool = ThreadPoolExecutor(args.clients)
    try:
        for done, outcome in enumerate(pool.map(lambda index: soak_one(client, index), range(args.requests)), 1):
            outcomes[outcome] += 1
            if args.pid and done % max(1, args.requests // 10) == 0:
                memory.append(resident_mib(args.pid))
    finally:
        pool.shutdown(cancel_futures=True)
    seconds = round(time.monotonic() - start, 1)
    pages = pages_left_in_use(client)
    if args.pid:
        time.sleep(2)
        memory.append(resident_mib(args.pid))
    passed = not pages and not any(outcome.startswith("failed") for outcome in outcomes)
    return {"outcomes": outcomes, "seconds": seconds, "pages_in_use": pages, "resident_mib": memory, "passed": passed}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--url", default="http://127.0.0.1:8080", help="on loopback (default: %(default)s)")
    common.add_argument("--model", help="default: the first that the server lists")
    common.add_argument("--api-key", default="")
    common.add_argument("--time-limit", type=positive, default=600, help="seconds for the run (default: %(default)s)")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("streams", parents=[common])
    mode.set_defaults(run=streams)
    mode.add_argument("--concurrency", type=positive, nargs="+", default=[1, 8])
    mode.add_argument("--tokens", type=positive, default=128, help="in each answer")
    mode.add_argument("--repetitions", type=positive, default=3)
    mode = modes.add_parser("turn", parents=[common])
    mode.set_defaults(run=turn)
    mode.add_argument("--prompt-tokens", type=positive, default=2000)
    mode = modes.add_parser("soak", parents=[common])
    mode.set_defaults(run=soak)
    mode.add_argument("--requests", type=positive, default=2000)
    mode.add_argument("--clients", type=positive, default=64)
    mode.add_argument("--pid", type=positive, help="the server's, to sample its memory (Linux)")
    return parser.parse_args()


def make_client(args: argparse.Namespace) -> Client:
    try:
        url = urlsplit(args.url)
        host = "127.0.0.1" if url.hostname == "localhost" else url.hostname or ""
        if url.scheme == "http" and ipaddress.ip_address(host).is_loopback:
            prefix = url.path.rstrip("/").removesuffix("/v1")
            return Client(host, url.port or 80, prefix, args.api_key, time.monotonic() + args.time_limit)
    except ValueError:
        pass
    raise Failure("--url must be http:// and a loopback address; reach another machine through a tunnel")


def main() -> None:
    args = parse_arguments()
    try:
        client = make_client(args)
        client.model = args.model or json.loads(client.get("/v1/models"))["data"][0]["id"]
        result = args.run(client, args)
    except FAILURES as error:
        sys.exit(f"error: {args.url}: {error}")
    print(json.dumps(result, indent=2))
    sys.exit(0 if result.get("passed", True) else 1)


if __name__ == "__main__":
    main()
