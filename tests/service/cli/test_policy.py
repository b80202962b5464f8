import json

from running import LOANS_BUNDLE, demur, free_port, serve


def test_it_changes_what_is_named_with_the_key_that_the_service_made(tmp_path):
    key_file = tmp_path / "key"
    with serve(LOANS_BUNDLE, DEMUR_ADMIN_KEY_FILE=str(key_file)) as client:
        place = {"DEMUR_PORT": str(client.base_url.port)}

        def policy(*flags):
            result = demur("policy", *flags, DEMUR_ADMIN_KEY_FILE=str(key_file), **place)
            return json.loads(result.stdout)["policy"]

        assert key_file.stat().st_mode & 0o077 == 0
        assert key_file.read_text().strip() not in client.log()
        refused = demur("policy", "--coverage", 0.9, **place)
        assert (refused.returncode, "set DEMUR_ADMIN_KEY" in refused.stderr) == (2, True)

        rest = {"audit_rate": 0.1}
        assert (
            policy("--audit-rate", 0.1, "--adaptive") == {"coverage": 0.8, "adaptive": True} | rest
        )
        assert policy("--coverage", 0.9, "--dry-run") == {"coverage": 0.9, "adaptive": True} | rest
        assert policy()["coverage"] == 0.8
        assert (
            policy("--max-error", 0.1, "--note", "why")
            == {"max_error": 0.1, "bound": "sequence"} | rest
        )
        client.headers["authorization"] = f"Bearer {key_file.read_text().strip()}"
        last = client.get("/policy/history").json()["changes"][-1]
        assert (last["version"], last["note"], bool(last["author"])) == (3, "why", True)


def test_no_service_is_one_clear_message():
    result = demur("policy", "--url", f"http://127.0.0.1:{free_port()}")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "cannot reach" in result.stderr
