"""Constrained decoding: schemas are checked against jsonschema, patterns against re, and GBNF against examples."""

import itertools
import json
import random
import re
import subprocess
from decimal import Decimal

import pytest
from jsonschema import Draft4Validator, Draft202012Validator
from jsonschema.validators import validator_for


@pytest.fixture(scope="module")
def bind(build):
    with subprocess.Popen([build / "tests/chat_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def ask(**request):
            if "schema" in request:
                request["schema"] = json.dumps(request["schema"])
            driver.stdin.write(json.dumps(request).encode() + b"\n")
            driver.stdin.flush()
            return json.loads(driver.stdout.readline())

        yield ask


def allowed(result):
    assert "error" not in result, result
    return [reply["allowed"] for reply in result["replies"]]


def is_valid(schema, value):
    validator = validator_for(schema, Draft202012Validator)
    return validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid(value)


def check_samples(schema, result):
    for sample in result["samples"]:
        assert not sample["ended"] or is_valid(schema, json.loads(sample["text"])), (schema, sample["text"])


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
TREE = {"$defs": {"n": record(["v"], v=INTEGER, kids={"type": "array", "items": {"$ref": "#/$defs/n"}})}}
CAT, DOG = record(["pet"], pet={"const": "cat"}, lives=INTEGER), record(["pet"], pet={"const": "dog"}, bark=STRING)
# Each case is a schema and sample values. The grammar must allow exactly those that jsonschema finds valid.
CASES = [
    (TREE | {"$ref": "#/$defs/n"}, [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}]}, {"v": 1, "kids": [{}]}]),
    ({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]}, [[[None], []], [[1]]]),
    (
        {"$defs": {"a/b c": {"$anchor": "x"} | INTEGER}, "items": {"$ref": "#/$defs/a~1b%20c"}, "$ref": "#/items"},
        [1, ""],
    ),
    ({"$id": "http://e.org/a", "$defs": {"b": {"$id": "b"} | INTEGER}, "$ref": "http://e.org/b"}, [1, ""]),
    ({"enum": [1, "a", None, [1, {"b": 2}], "long"], "maxLength": 1}, [1, "a", None, [1, {"b": 2}], "long", 2]),
    ({"const": 'é"\n'}, ['é"\n', "é"]),
    ({"type": ["string", "null"], "minLength": 2, "maxLength": 3}, [None, "a", "a🦔", '\n"é', "abcd", 1]),
    ({"type": "string", "maxLength": 250000, "pattern": "^a+b$"}, ["aab", "aa", "a" * 500 + "b"]),
    ({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 4}, ["ab", "abab", "ababab"]),
    (
        {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3},
        [[1], [1, 2], [1, 2, 3], [1, 2, 3, 4], [1, ""]],
    ),
    ({"type": "array", "prefixItems": [STRING, INTEGER], "items": False}, [[], ["a"], ["a", 1], [1], ["a", 1, 1]]),
    ({"type": "array", "items": {"enum": ["a", "b", 3]}, "uniqueItems": True}, [[3, "a"], ["b", "a", "b"], []]),
    ({"type": "array", "contains": INTEGER, "minContains": 2}, [[1, 2, "a"], [1, "a"]]),
    (record(["b"], a=INTEGER, b=STRING, c=False), [{"b": ""}, {"a": 1, "b": ""}, {"a": 1}, {"b": "", "c": 1}]),
    (record(a=INTEGER) | {"additionalProperties": STRING}, [{"a": 1, "ab": ""}, {"a": ""}, {"": "x"}, {"b": 1}]),
    ({"patternProperties": {"^x-": INTEGER}, "additionalProperties": False}, [{"x-a": 1}, {"x-a": ""}, {"y": 1}]),
    (
        {"type": "object", "propertyNames": {"maxLength": 2}, "maxProperties": 1},
        [{"ab": 1}, {"abc": 1}, {"a": 1, "b": 1}],
    ),
    (
        record(["c"], a=INTEGER, b=INTEGER, c=INTEGER) | {"minProperties": 2, "maxProperties": 2},
        [{"c": 1}, {"a": 1, "c": 1}, {"b": 1, "c": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    ({"allOf": [record(["a"], a=INTEGER), record(a={"minimum": 3}, b=STRING)]}, [{"a": 3, "b": ""}, {"a": 2}, {}]),
    (
        record(a={"const": 1}, b={"const": 1}, c={"type": "array", "items": False, "minItems": 1})
        | {"minProperties": 2},
        [{"a": 1, "b": 1}, {"b": 1}],
    ),
    ({"oneOf": [CAT, DOG]}, [{"pet": "cat", "lives": 9}, {"pet": "dog", "bark": "w"}, {"pet": "cow"}]),
    ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, [1, 2.5, 3, 1.5]),
    (
        record(a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}, {}, {"a": 1, "b": 1}],
    ),
    ({"type": "string", "not": {"anyOf": [{"enum": ["a"]}, {"pattern": "^x"}]}}, ["a", "ab", "xa", "ax"]),
    (
        record(["k"], k={"enum": [1, 2]}, v={}) | {"if": record(k={"const": 1}), "then": record(["v"], v=STRING)},
        [{"k": 1, "v": ""}, {"k": 1, "v": 0}, {"k": 1}, {"k": 2}, {"k": 2, "v": 0}],
    ),
    (record(a={}, b={}) | {"dependentRequired": {"a": ["b"]}}, [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}]),
    (
        {"$schema": Draft4Validator.META_SCHEMA["$schema"], "minimum": 1, "exclusiveMinimum": True, "items": [STRING]},
        [1, 1.5, ["a", 1], [1]],
    ),
    (STRING | {"format": "date"}, ["2024-02-29", "2023-02-29", "2100-02-29", "2023-04-31", "2023-12-31"]),
    (STRING | {"format": "ipv4"}, ["10.0.255.1", "10.0.256.1", "1.2.3"]),
    (STRING | {"format": "ipv6"}, ["::1", "fe80::1:2", "1:2:3:4:5:6:7:8", "1::2::3"]),
    (STRING | {"format": "uuid"}, ["123e4567-e89b-12d3-a456-426614174000", "123e4567"]),
    (STRING | {"format": "email"}, ["a.b+c@example.co.uk", "nobody"]),
    (STRING | {"format": "date-time"}, ["2031-05-06T07:08:09.5+01:00", "2031-05-06T25:08:09Z"]),
    (STRING | {"format": "time"}, ["23:59:01Z", "23:59:01"]),
    (STRING | {"format": "hostname"}, ["a-b.example.org", "a-.org"]),
    (STRING | {"format": "duration"}, ["P1Y2M", "PT5M", "P", "5M"]),
    (STRING | {"format": "uri-reference"}, ["../a?b", "http://a/b", "a b"]),
    (STRING | {"format": "uri"}, ["https://example.org:80/a%20b?c=d#e", "urn:a:b", "no scheme"]),
]


@pytest.mark.parametrize(("schema", "values"), CASES)
def test_a_schema_allows_what_is_valid(bind, schema, values):
    expected = [is_valid(schema, value) for value in values]
    assert True in expected and False in expected
    for indent in (None, 2):
        replies = [json.dumps(value, ensure_ascii=False, indent=indent) for value in values]
        result = bind(schema=schema, replies=replies, samples=6, seed=indent or 0)
        assert allowed(result) == expected and result["warnings"] == []
        check_samples(schema, result)


def random_schema(dice, depth):
    def inner():
        return random_schema(dice, depth - 1)

    def some(items):
        return dice.sample(items, dice.randint(1, 2))

    makers = {
        "type": lambda: some(["null", "boolean", "integer", "number", "string", "array", "object"]),
        "enum": lambda: dice.sample([None, True, 0, 2, 2.5, "", "a", "ab", [], [1], {}, {"a": 1}], 4),
        "pattern": lambda: dice.choice(["^a", "b$", r"^\d*$"]),
        "required": lambda: some(["a", "b", "c"]),
        "multipleOf": lambda: dice.choice([2, 3, 0.5]),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {"a": ["b"]},
    }
    for bound in [
        "minimum",
        "exclusiveMaximum",
        *map("".join, itertools.product(["min", "max"], ["Length", "Items", "Properties"])),
    ]:
        makers[bound] = lambda: dice.randint(0, 3)
    if depth > 0:
        makers |= dict.fromkeys(
            ["not", "items", "contains", "additionalProperties", "if", "then", "else", "propertyNames"], inner
        )
        makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner(), inner()])
        makers["properties"] = lambda: {key: inner() for key in some(["a", "b", "c"])}
        makers["patternProperties"] = lambda: {dice.choice(["^a", "^[bc]$"]): inner()}
    keywords = dice.sample(list(makers), dice.randint(1, 4))
    keywords += [dice.choice(["type", "not", "oneOf", "properties"] if depth else ["type", "required"])]
    return {keyword: makers[keyword]() for keyword in keywords}


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_random_schemas_give_only_valid_output(bind, count):
    dice = random.Random(count)
    compiled = 0
    for _ in range(count):
        schema = random_schema(dice, 2)
        result = bind(schema=schema, samples=6)
        if "error" in result:
            assert re.search("cannot be enforced|no value was found", result["error"]), schema
        else:
            compiled += 1
            check_samples(schema, result)
    assert compiled > count / 2


def test_bounds_on_numbers(bind):
    points = ["-100", "-12.5", "-12", "-0.05", "0", "0.001", "0.5", "1", "9.99", "10", "12.25", "99", "1000"]
    texts = [*points, "-101", "-12.51", "-0.049", "0.50", "0.0009", "2", "9.991", "12.3", "100", "1001"]
    for low, high in itertools.combinations(points, 2):
        for keys in [("minimum", "exclusiveMaximum"), ("exclusiveMinimum", "maximum")]:
            schema = {"type": "number", keys[0]: json.loads(low), keys[1]: json.loads(high)}
            assert allowed(bind(schema=schema, replies=texts)) == [is_valid(schema, json.loads(t)) for t in texts], (
                schema
            )
    texts = ["-21", "-7", "0", "6", "7", "70", "77", "7.5", "07"]
    schema = {"type": "integer", "multipleOf": 7, "minimum": -7, "maximum": 70}
    assert allowed(bind(schema=schema, replies=texts)) == [text in ("-7", "0", "7", "70") for text in texts]
    cents = bind(schema={"type": "number", "multipleOf": 0.05}, strict=False, samples=20)
    assert all(Decimal(sample["text"].strip()) % Decimal("0.05") == 0 for sample in cents["samples"])
    assert "'multipleOf'" in cents["warnings"][0]


def test_patterns_match_as_in_re(bind):
    texts = ["".join(word) for size in range(4) for word in itertools.product("ab1-", repeat=size)] + [
        '"',
        "\\",
        "a\tb",
    ]
    patterns = (
        r"a ^a|b$ ^(a|b1)*$ ^[^a-]{2,}$ ^\w?\d+ (^|-)b ^a{2}$ ^(?:a*)*-?$ ^.\.?$ ^(?!ab)(?=.*1).+$ [\"\\\s] ^[\w-]\D$"
    )
    for pattern in patterns.split():
        result = bind(schema=STRING | {"pattern": pattern}, replies=[json.dumps(text) for text in texts], samples=4)
        assert allowed(result) == [re.search(pattern, text) is not None for text in texts], pattern
        check_samples({"pattern": pattern}, result)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("uniqueItems", True),
        ("pattern", r"(a)\1"),
        ("pattern", "(?<=a)b"),
        ("pattern", "a.{30}$"),
        ("unevaluatedProperties", False),
        ("$ref", "https://example.org/other.json"),
        ("multipleOf", 0.01),
        ("minProperties", 3),
    ],
)
def test_a_keyword_that_cannot_be_enforced_is_named(bind, keyword, value):
    schema = record(field={keyword: value})
    place = f"'{keyword}' at #/properties/field"
    assert place in bind(schema=schema)["error"]
    assert place in bind(schema=schema, strict=False)["warnings"][0]


def test_bad_schemas_are_refused_with_the_place(bind):
    for schema, message in [
        (record(code={"pattern": "^[a-f$"}), "'pattern' at #/properties/code: '^[a-f$' is malformed"),
        (record(a={"type": "text"}), "'type' at #/properties/a"),
        ({"items": {"minLength": -1}}, "'minLength' at #/items"),
        ({"$ref": "#/$defs/gone"}, "nothing at '#/$defs/gone'"),
        ({"anyOf": [{"$ref": "#"}]}, "circle"),
        (record(["a"], a=INTEGER | {"minimum": 2, "maximum": 1}), "#/properties/a: no value"),
        (record(["a"], a={"$ref": "#"}), "no value"),
        ({"allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]}, "limit"),
        ({"description": "x" * (4 << 20)}, "the limit is 4194304"),
    ]:
        assert message in bind(schema=schema, strict=False)["error"]
    assert "'colour' is not known" in bind(schema=STRING | {"format": "colour"})["warnings"][0]


def test_white_space_is_bounded(bind):
    texts = ["{\n" + " " * 40 + "}", "{" + " " * 50 + "}", "{\n\n\n}", "{}" + "\n" * 3]
    assert allowed(bind(schema={"type": "object"}, replies=texts)) == [True, False, False, False]


@pytest.mark.parametrize(
    ("grammar", "oracle"),
    [
        ('root ::= root "a" | "b"', lambda text: re.fullmatch("ba*", text)),
        ('root ::= "a" root "b" |', lambda text: text == "a" * (len(text) // 2) + "b" * (len(text) // 2)),
        ('root ::= root root | "a" root "b" | "b" root "a" | ""', lambda text: text.count("a") == text.count("b")),
        ('root ::= "a" root "a" | "b" root "b" | [ab]?', lambda text: text == text[::-1]),
        (
            '# twice\nroot ::= x{2,3} "b"  # and one\nx ::= (\n"a"? |\n "bb")',
            lambda text: re.fullmatch("(a?|bb){2,3}b", text),
        ),
        ('root ::= ([^b]{2} | "\\x62"+){2,} | dead\ndead ::= "a" dead', lambda text: re.fullmatch("(aa|b+){2,}", text)),
    ],
)
def test_grammars_of_any_kind(bind, grammar, oracle):
    texts = ["".join(word) for size in range(7) for word in itertools.product("ab", repeat=size)]
    assert allowed(bind(grammar=grammar, replies=texts)) == [bool(oracle(text)) for text in texts]


def test_bad_grammars_are_refused_with_the_line(bind):
    for grammar, message in [
        ('root ::= a\na ::= "x" b', "line 2: the rule 'b' is not defined"),
        ('start ::= "x"', "no rule named 'root'"),
        ('root ::= ("x"', "expected ')'"),
        ("\nroot ::= [z-a]", "line 2: a range's ends"),
        ('root ::= "x" root', "no text satisfies"),
        ("root ::= <no such token>", "not one token"),
        ("root ::= " + "(" * 999, "limit of 200"),
    ]:
        assert message in bind(grammar=grammar)["error"]


# --- The commands

ANIMAL = record(
    ["name", "legs", "born", "diet", "tags"],
    name=STRING | {"maxLength": 12},
    legs=INTEGER | {"minimum": 0, "maximum": 8},
    born=STRING | {"format": "date"},
    diet={"anyOf": [{"enum": ["plants", "meat"]}, {"type": "null"}]},
    tags={"type": "array", "items": STRING | {"pattern": r"^\d{3}-[a-z]{1,5}$"}},
    weight={"type": "number"},
)


@pytest.mark.parametrize("rounds", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_a_random_model_finishes_valid_json(onebit, tiny_gguf, rounds):
    """Only one of the model's 2,048 tokens closes a string, and top-k would nearly always remove it."""
    sampling = ["--temp", 1, "--top-k", 0, "--top-p", 1, "--min-p", 0]
    finished = []
    for seed, schema in enumerate([ANIMAL, *(schema for schema, _ in CASES)] * rounds):
        flags = ["--raw", "-p", "x", "-j", json.dumps(schema), *sampling, "-s", seed, "-c", 16384, "-t", 1]
        result = json.loads(onebit("run", "-m", tiny_gguf, *flags, "--json").stdout)
        finished.append(result["finish_reason"] == "stop")
        assert not finished[-1] or is_valid(schema, json.loads(result["text"])), (schema, result["text"])
    assert sum(finished) >= 0.9 * len(finished)


def test_run_and_chat_obey_the_flags(onebit, smol_gguf, tmp_path):
    model = ["-m", smol_gguf, "--temp", 0, "-c", 512]
    (tmp_path / "animal.json").write_text(json.dumps(record(["legs"], legs=INTEGER)))
    (tmp_path / "choice.gbnf").write_text('root ::= "oui" | "non"\n')
    answers = onebit(
        "chat", *model, "--grammar-file", tmp_path / "choice.gbnf", stdin="Is ice cold?\nIs fire?\n"
    ).stdout
    assert re.fullmatch(r"((oui|non)\n){2}", answers)
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    (tmp_path / "thinks.jinja").write_text(template + "<|im_start|>assistant\n<think>\n")
    flags = ["--chat-template-file", tmp_path / "thinks.jinja", "--json-schema-file", tmp_path / "animal.json"]
    result = json.loads(onebit("run", *model, *flags, "--reasoning-budget", 6, "-p", "A beetle?", "--json").stdout)
    assert result["reasoning"] and list(json.loads(result["text"])) == ["legs"]
    refused = onebit("run", *model, "--grammar", "root ::= gone", "-p", "x", status=1)
    assert "the rule 'gone' is not defined" in refused.stderr and not refused.stdout
