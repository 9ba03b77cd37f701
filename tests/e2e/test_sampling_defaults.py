"""A model's own sampling values are the defaults everywhere, and an explicit setting wins."""

import functools
import json
import runpy
import sys

import numpy as np
import pytest
from conftest import ROOT
from servers import serving

sys.path.insert(0, str(ROOT / "examples"))
import libonebit  # noqa: E402

OWN = {"general.sampling.temp": 5.0, "general.sampling.top_k": 3}
OWN_FLAGS = ["--temp", 5, "--top-k", 3]
USUAL_FLAGS = ["--temp", 0.8, "--top-k", 40]
COMMON = ["--seed", 3, "-n", 24, "--ignore-eos", "-t", 1, "--device", "cpu"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The same weights with no sampling values of their own, with OWN, and with a repetition penalty."""
    folder = tmp_path_factory.mktemp("sampling")
    shaped = runpy.run_path(str(ROOT / "scripts/shaped_model.py"))
    shape = shaped["SHAPES"]["tiny"]
    for name, keys in ("plain", {}), ("own", OWN), ("penalised", {"general.sampling.penalty_repeat": 5.0}):
        weights = functools.partial(shaped["random_weights"], np.random.default_rng(0))
        table = list(shaped["tensors"](shape, "Q1_0"))
        shaped["write"](folder / name, shaped["metadata"]("tiny", shape) | keys, table, weights)
    return folder / "plain", folder / "own", folder / "penalised"


@pytest.fixture(scope="module")
def answers(onebit, models):
    """What the model with no values of its own answers, given the other's as flags, and given none."""
    own, usual = (
        json.loads(onebit("run", models[0], "-p", "Hi", "--json", *COMMON, *flags).stdout)["text"]
        for flags in (OWN_FLAGS, [])
    )
    assert own != usual
    return own, usual


def test_run_and_chat(onebit, models, answers):
    for command in "run", "chat":
        given = [onebit(command, models[1], *COMMON, *flags, stdin="Hi").stdout for flags in ([], USUAL_FLAGS)]
        assert [text.split() for text in given] == [text.split() for text in answers]


def test_the_needle_test_takes_the_models_penalties_and_stays_greedy(onebit, models):
    flags = ["--lengths", 200, "--depths", 50, "-t", 1, "--json"]
    plain, own, penalised = (json.loads(onebit("eval", "needle", model, *flags).stdout)["trials"] for model in models)
    assert plain == own != penalised


def test_the_server(build, models, answers):
    def reply(server, **fields):
        body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
        return server.call("/v1/chat/completions", body)["choices"][0]["message"]["content"]

    with serving(build, models[1], *COMMON) as server:
        assert (reply(server), reply(server, temperature=0.8, top_k=40)) == answers
    with serving(build, models[1], *COMMON, *USUAL_FLAGS) as server:
        assert reply(server) == answers[1]


def test_the_library(build, models, answers):
    library = libonebit.open_library(str(build / "lib/libonebit.so.0"))
    with libonebit.Model(library, models[1], device="cpu", threads=1) as model:
        given = [
            model.chat([("user", "Hi")], seed=3, max_tokens=24, ignore_end=1, **options)
            for options in ({}, {"temperature": 0.8, "top_k": 40})
        ]
    assert tuple(given) == answers
