import json

import pytest
from pydantic import ValidationError

from demur import Policy, PolicyError
from demur.contract.policy_flags import policy_from_flags, with_changes

MISS = {"max_miss": {"a": 0.1}}
COSTS = {"costs": {"review": 1, "error": 2, "miss": {"a": 20}}}
SEQUENCE = {"max_error": 0.1, "bound": "sequence"}


@pytest.mark.parametrize(
    "fields", [MISS, MISS | SEQUENCE, COSTS, {"max_error": 0.1, "bound": "band"}]
)
def test_a_policy_is_written_as_it_was_given_and_can_be_a_key(fields):
    assert Policy(**fields).model_dump() == fields
    assert {Policy(**fields): 1}[Policy(**fields)] == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (MISS | {"coverage": 0.5, "max_error": 0.1}, "exactly one"),
        (MISS | COSTS, "exactly one"),
        (COSTS | {"max_error": 0.1}, "exactly one"),
        (MISS | {"adaptive": True}, "adaptive goes with coverage"),
        (MISS | {"max_error": 0.1, "bound": "band"}, "always certified in sequence"),
        ({"coverage": 0.5, "bound": "sequence"}, "bound goes with max_error"),
        ({"max_miss": {}}, "at least 1 item"),
        ({"max_miss": {"a": 5}}, "less than 1"),
        ({"max_miss": {"a": True}}, "valid number"),
        ({"costs": {"review": 1}}, "costs.error"),
        ({"costs": {"review": -1, "error": 1}}, "greater than or equal to 0"),
        ({"costs": {"review": 1, "error": float("inf")}}, "finite"),
    ],
)
def test_refusals(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        Policy(**fields)


@pytest.mark.parametrize(
    ("old", "changes", "new"),
    [
        ({"coverage": 0.5, "adaptive": True}, MISS, MISS),
        (SEQUENCE, MISS, SEQUENCE | MISS),
        (SEQUENCE, {"max_error": 0.2}, SEQUENCE | {"max_error": 0.2}),
        (SEQUENCE | MISS, {"max_miss": {"a": None}}, SEQUENCE),
        (SEQUENCE, {"coverage": 0.0}, {"coverage": 0}),
        (MISS, {"coverage": 0.5}, MISS | {"coverage": 0.5}),
        (MISS | {"max_error": 0.1}, {"coverage": 0.5}, MISS | {"coverage": 0.5}),
        (MISS | {"coverage": 0.5}, {"max_error": 0.1}, MISS | {"max_error": 0.1}),
        (
            MISS | {"coverage": 0.5},
            {"max_miss": {"a": 0.2}},
            {"coverage": 0.5, "max_miss": {"a": 0.2}},
        ),
        ({"max_error": 0.1, "bound": "band"}, MISS, MISS | {"max_error": 0.1}),
        (MISS, {"max_miss": {"a": None}, "coverage": 0.5}, {"coverage": 0.5}),
        (MISS, {"max_miss": {"b": 0.2}}, {"max_miss": {"a": 0.1, "b": 0.2}}),
        (MISS | {"audit_rate": 0.1}, COSTS, COSTS | {"audit_rate": 0.1}),
        (COSTS, {"costs": {"review": 3}}, {"costs": COSTS["costs"] | {"review": 3}}),
        (COSTS, {"audit_rate": 0.1}, COSTS | {"audit_rate": 0.1}),
    ],
)
def test_a_change_keeps_what_can_stand_beside_it(old, changes, new):
    assert with_changes(Policy(**old), changes) == new


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_is_read_from_a_file_as_editors_save_it(encoding, tmp_path):
    fields = {"max_miss": {"d\u00e9faut": 0.1}}
    text = json.dumps(fields, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "policy.json").write_bytes(text.encode(encoding))
    assert policy_from_flags(None, None, str(tmp_path / "policy.json")) == Policy(**fields)
    assert policy_from_flags(None, None, text) == Policy(**fields)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((None, None, "absent.json"), "cannot read absent.json"),
        ((None, None, "{coverage: 1}"), "not valid JSON"),
        ((None, None, '{"coverge": 1}'), "coverge: unknown field"),
        ((0.5, None, "{}"), "--coverage or --policy, not both"),
    ],
)
def test_a_bad_flag_names_its_cause(flags, cause):
    with pytest.raises(PolicyError, match=cause):
        policy_from_flags(*flags)
