import json
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import yaml

from programs import program
from running import ROOT, environment, free_port, serve, wait_until

DOCKER = ROOT / "docker"
DASHBOARD = (DOCKER / "grafana/provisioning/dashboards/demur.json").read_text()
ALERTS = (DOCKER / "prometheus/alerts.yml").read_text()
SECRET = "whsec_" + "c2VjcmV0" * 4


@contextmanager
def process(*command, **variables):
    with subprocess.Popen(list(map(str, command)), env=environment(**variables)) as running:
        try:
            yield
        finally:
            running.terminate()


def test_the_dashboard_is_what_its_script_builds():
    built = subprocess.check_output([sys.executable, DOCKER / "grafana/dashboard.py"], text=True)
    assert built == DASHBOARD, "run `make dashboard`"


def test_each_alert_fires_on_its_fault_alone():
    tests = DOCKER / "prometheus/alerts.test.yml"
    subprocess.run([program("promtool"), "test", "rules", tests], check=True)
    fired = re.findall(r'alertname="(\w+)"', tests.read_text())
    assert set(fired) == set(re.findall(r"alert: (\w+)", ALERTS))


def test_every_query_has_data_under_the_sample_traffic(tmp_path):
    dashboard = json.loads(DASHBOARD)
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
    queries = {each["expr"] for each in (*targets, *dashboard["annotations"]["list"])}
    assert len(queries) > 20
    queries |= set(re.findall(r"demur_\w+", ALERTS))
    key, address = {"DEMUR_ADMIN_KEY_FILE": str(tmp_path / "key")}, f"127.0.0.1:{free_port()}"
    # Prometheus stands in for a receiver that refuses every event.
    webhook = {"DEMUR_WEBHOOK_URL": f"http://{address}/hook", "DEMUR_WEBHOOK_SECRET": SECRET}

    def has_data(query):
        filled = query.replace("$job", "demur").replace("$__rate_interval", "5m")
        with suppress(httpx.TransportError):
            reply = prometheus.get("/api/v1/query", params={"query": filled})
            assert reply.status_code in (200, 503), reply.text
            return reply.is_success and any(
                series["value"][1] != "NaN" for series in reply.json()["data"]["result"]
            )
        return False

    with ExitStack() as stack:
        binary = program("prometheus")
        client = stack.enter_context(serve(**key, **webhook))
        config = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "2s"}
        config["rule_files"] = [str(DOCKER / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [
            client.base_url.netloc.decode()
        ]
        (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"]
        stack.enter_context(process(binary, *flags, f"--web.listen-address={address}"))
        prometheus = stack.enter_context(
            httpx.Client(base_url=f"http://{address}", trust_env=False)
        )
        wait_until(lambda: has_data("demur_policy_version"))

        assert client.post("/predict", content=b"no image").status_code == 422
        traffic = [DOCKER / "traffic/send.py", client.base_url, "--rate=1000", "--phase=700"]
        stack.enter_context(process(sys.executable, *traffic, **key))
        of_misses = {query for query in queries if "max_miss" in query}
        for query in sorted(queries - of_misses):
            wait_until(lambda query=query: has_data(query), what=query)
        wait_until(lambda: has_data("max_over_time(demur_drift[1h]) > 0.2"))
        wait_until(lambda: has_data('ALERTS{alertname="DemurGuardTightened"}'))
        wait_until(lambda: has_data('demur_promise_state{state="holding"} == 1'))

        client.headers["authorization"] = f"Bearer {(tmp_path / 'key').read_text().strip()}"
        policy = {"max_miss": {"shirt": 0.2}, "audit_rate": 0.5}
        client.put("/policy", json=policy).raise_for_status()
        for query in sorted(of_misses):
            wait_until(lambda query=query: has_data(query), what=query)
