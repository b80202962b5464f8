import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from demur import AsyncClient, Client, DemurError, InputError, Policy, PolicyError, ServiceError
from running import LOANS_BUNDLE, ROOT, serve
from synthetic import APPLICANT


@pytest.fixture
def client(table_server):
    with Client(table_server.base_url) as client:
        yield client


def test_a_policy_is_tried_and_set_unless_another_came_first(client, table_server):
    old = client.get_policy()
    trial = client.set_policy(Policy(max_error=0.2), dry_run=True)
    assert trial.effective.certified
    assert client.get_policy() == old
    wanted = Policy(coverage=0.5, always_review=["late"])
    new = client.set_policy(wanted, author="ada", note="why", expected_version=old.version)
    assert (new.policy, new.version) == (wanted, old.version + 1)
    last = table_server.get("/policy/history").json()["changes"][-1]
    assert (last["author"], last["note"]) == ("ada", "why")
    for policy, options, code in [
        (old.policy, {"expected_version": old.version}, "stale_version"),
        ({"max_error": 1e-6}, {}, "not_certifiable"),
        ({"coverage": 80}, {}, "invalid_policy"),
        ({"coverage": 1, "dry_run": True}, {}, "invalid_policy"),
    ]:
        with pytest.raises(PolicyError) as caught:
            client.set_policy(policy, **options)
        assert caught.value.code == code
    assert client.get_policy() == new


def test_labels_and_the_log_go_beyond_one_request(client):
    first, *rest = [each.decision_id for each in client.predict([APPLICANT] * 1102)]
    assert client.send_feedback(dict.fromkeys(rest, "late")) == 1101
    found = client.get_decisions(labelled=True, after=first, limit=1100)
    assert [(each.decision_id, each.label) for each in found] == [(d, "late") for d in rest[:-1]]
    assert client.get_decisions(labelled=False, after=first) == []
    with pytest.raises(InputError, match=r"first 1,000 labels are stored.*did you mean 'repaid'"):
        client.send_feedback(dict.fromkeys(rest, "late") | {first: "repayed"})
    with pytest.raises(InputError, match=r"items\.0\.label"):
        client.send_feedback({first: float("nan")})
    with pytest.raises(ServiceError) as caught:
        client.send_feedback({"f00d": "late"})
    assert (caught.value.code, caught.value.status) == ("unknown_decision", 404)


def test_the_review_loop_from_python():
    with (
        serve(LOANS_BUNDLE, "--keep-inputs", "--coverage", 0) as server,
        Client(server.base_url) as client,
    ):
        [decision] = client.predict([APPLICANT], ids=[17])
        id = client.next_case("ana").case.decision_id
        assert (id, client.get_input(id)) == (decision.decision_id, APPLICANT)
        assert {each.part for each in client.get_explanation(id)} == set(APPLICANT)
        assert client.get_label(id, wait=0.01) is None
        with ThreadPoolExecutor(1) as caller:
            answer = caller.submit(client.get_label, id, wait=300)
            client.send_feedback({id: "late"}, reviewer="ana", note="why", assisted=True)
        assert answer.result() == "late"
        assert [each.label for each in client.get_reviewed_cases().cases] == ["late"]

        client.take_back_label(id)
        record = client.get_decision(id)
        assert [(each.label, each.note) for each in record.labels] == [
            ("late", "why"),
            (None, None),
        ]
        assert len(client.get_decisions(id=17, since=record.time)) == 1
        assert client.get_decisions(until=record.time) == []
        assert client.get_quality().backlog.cases == 1

        client.delete_input(id)
        with pytest.raises(ServiceError, match="erased"):
            client.get_input(id)
        with pytest.raises(InputError, match="no decision_id"):
            client.get_decision("../policy")


def test_the_async_client_makes_every_call(table_server):
    async def review():
        async with AsyncClient(table_server.base_url) as client:
            model, state = await client.get_model(), await client.set_policy({"coverage": 0})
            assert await client.get_policy() == state
            first, second = await client.predict([APPLICANT] * 2)
            await client.send_feedback({second.decision_id: 7}, new_class=True)
            return model, await client.get_decisions(abstained=True, after=first.decision_id)

    model, [logged] = asyncio.run(review())
    assert (model.name, model.input.names) == ("loans", tuple(APPLICANT))
    assert (logged.label, logged.model_version) == ("7", model.model_version)


def test_each_key_opens_what_it_should(strict_server):
    def refusal(key, call):
        with (
            Client(strict_server.base_url, api_key=key) as client,
            pytest.raises(ServiceError) as caught,
        ):
            call(client)
        return caught.value.code, caught.value.status

    assert refusal(None, lambda client: client.predict([APPLICANT])) == ("unauthorized", 401)
    assert refusal("caller", Client.get_decisions) == ("unauthorized", 401)
    with Client(strict_server.base_url, api_key="caller\n") as client:
        assert client.get_policy().version == 1


@pytest.mark.parametrize("url", ["localhost:8000", "", "http://", "http://127.0.0.1:port"])
def test_a_malformed_url_is_refused_at_once(url):
    with pytest.raises(DemurError, match="http://HOST:PORT"):
        Client(url)


@pytest.mark.parametrize("page", ["clients.md", "inference-protocol.md"])
def test_the_examples_in_the_docs_run(page, table_server, image_server, monkeypatch, capsys):
    """As written but for the ports. A comment after `print` is what it prints."""
    program = "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    )
    for port, server in ((8000, image_server), (8001, table_server)):
        program = program.replace(f"localhost:{port}", f"127.0.0.1:{server.base_url.port}")
    monkeypatch.chdir(ROOT)
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda client: Client(None), "URL must be like"),
        (lambda client: Client("http://127.0.0.1", timeout="1"), "timeout"),
        (lambda client: Client("http://127.0.0.1", retries=None), "retries"),
        (lambda client: Client("http://127.0.0.1", api_key=7), "api_key"),
        (lambda client: client.set_policy(0.5), "not float"),
        (lambda client: client.send_feedback(["late"]), "not list"),
        (lambda client: client.predict([APPLICANT], ids=3), "ids takes a list"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(client, call, cause):
    with pytest.raises(DemurError, match=cause):
        call(client)
