import re
import sys

from running import LOANS_BUNDLE, decide, free_port, logged, server_process, wait_until
from synthetic import APPLICANT, loans

DRIVER = """
import sys, time
import ray
from ray import serve
from demur.ray_serve import deployment

def keep_on_loopback():  # Each replica opens a port of Ray's own, on every interface.
    from ray.serve._private import replica
    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: bind(server, "127.0.0.1:0")

hook = {"worker_process_setup_hook": keep_on_loopback}
ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=10**8, runtime_env=hook)
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1])})
serve.run(deployment.options(num_replicas=2).bind())
print(f"Listening on http://127.0.0.1:{sys.argv[1]}", flush=True)
time.sleep(900)
"""


def test_two_replicas_serve_under_one_policy(postgres, tmp_path):
    # Without this file, Ray asks cloud metadata addresses where it runs, reporting or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on loopback.
        "DEMUR_BUNDLE": str(LOANS_BUNDLE),
        "DEMUR_DATABASE": postgres.new_database(),
        "DEMUR_ADMIN_KEY": "key",
    }
    versions = {}

    def both_follow():
        line = re.search(
            r'demur_policy_version{replica="(\w+)"} (\S+)', client.get("/metrics").text
        )
        versions[line[1]] = float(line[2])
        return list(versions.values()) == [2, 2]

    with server_process(sys.executable, "-c", DRIVER, free_port(), **variables) as client:
        assert client.put("/policy", json={"coverage": 0}).status_code == 401
        client.headers["authorization"] = "Bearer key"
        client.put("/policy", json={"coverage": 0}).raise_for_status()
        wait_until(both_follow)
        decisions = [decide(client, [APPLICANT])[0] for _ in range(40)]
        assert {(each["abstained"], each["policy_version"]) for each in decisions} == {(True, 2)}
        wait_until(lambda: len(logged(client)) == 40)

        # The alerts rest on this: whichever replica a scrape reaches has the guard's verdict.
        client.put("/policy", json={"max_error": 0.1, "audit_rate": 1}).raise_for_status()
        alarmed = set()

        def both_sound_the_alarm():
            answers = [each for each in decide(client, loans(100, seed=1)) if each["audit"]]
            items = [{"decision_id": each["decision_id"], "label": "late"} for each in answers]
            client.post("/feedback", json={"items": items}).raise_for_status()
            alarm = r'demur_promise_alarm{class="",replica="(\w+)",target="max_error"} 1'
            alarmed.update(re.findall(alarm, client.get("/metrics").text))
            return len(alarmed) == 2

        wait_until(both_sound_the_alarm, seconds=100)
