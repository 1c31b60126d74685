"""The alert rules and the dashboard, against a real Prometheus that scrapes three real nodes."""

import itertools
import json
import math
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml
from compose import services
from conftest import ROOT, eventually, free_port
from pods import insist, status_of, store

RULES = ROOT / "packaging/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "packaging/grafana/dashboard.json").read_text())


def rules():
    return [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


class Prometheus:
    """It has the manual's configuration, with other targets and a quicker pace."""

    def __init__(self, directory, nodes):
        [text] = re.findall(r"```yaml\n(rule_files.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
        config = yaml.safe_load(text) | {"global": {"evaluation_interval": "1s"}}
        targets = [f"{node.address}:15672" for node in nodes]
        config["scrape_configs"][0] |= {"scrape_interval": "1s", "static_configs": [{"targets": targets}]}
        (directory / "alerts.yml").symlink_to(RULES)
        (directory / "prometheus.yml").write_text(json.dumps(config))
        self.address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={self.address}"]
        self.process = subprocess.Popen(["prometheus", *flags, "--log.level=warn"], cwd=directory)

    def get(self, path, **query):
        with urllib.request.urlopen(f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(query)}") as answer:
            return json.load(answer)["data"]

    def values(self, query, label="member"):
        query = query.replace("$job", "weirmq").replace("$__rate_interval", "1m")
        found = {it["metric"].get(label): float(it["value"][1]) for it in self.get("query", query=query)["result"]}
        return {name: value for name, value in found.items() if not math.isnan(value)}

    def panel(self, title):
        [panel] = [panel for panel in DASHBOARD["panels"] if panel["title"] == title]
        return self.values(panel["targets"][0]["expr"])

    def cluster_alerts(self):
        """Also those that have yet to last long enough. Others depend on this machine's disk and load."""
        alerts = {(it["labels"]["alertname"], it["labels"].get("member")) for it in self.get("alerts")["alerts"]}
        return {(name, member) for name, member in alerts if re.search("Member|Leader|Spare|Down", name)}


@pytest.fixture
def watched(tmp_path):
    with services(tmp_path) as nodes:
        for node in nodes:
            node.start()
        prometheus = Prometheus(tmp_path, nodes)
        try:
            eventually(lambda: status_of(f"http://{prometheus.address}/-/ready") == 200)
            eventually(lambda: all(status_of(f"{node.http}/health/ready") == 200 for node in nodes))
            yield prometheus, nodes
        finally:
            prometheus.process.kill()
            prometheus.process.wait()


def test_every_rule_fires_in_its_unit_test():
    tests = RULES.with_name("alerts.test.yml")
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", tests], check=True)
    cases = [case for test in yaml.safe_load(tests.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == {rule["alert"] for rule in rules()}


def test_every_query_gets_data_and_the_panels_and_alerts_follow_the_loss_of_nodes(watched):
    prometheus, nodes = watched
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    # An alert has no data while all is well, so each metric that it names must have.
    queries += {name for rule in rules() for name in re.findall(r"\b(?:weirmq|rabbitmq)_\w+", rule["expr"])}
    queries += re.findall(r"label_values\((\w+), job\)", json.dumps(DASHBOARD["templating"]))
    numbers = itertools.count()

    def all_have_data():
        store(nodes[0], f"order {next(numbers)}", {"x-opt-delivery-delay": 100})
        queries[:] = [query for query in queries if not prometheus.values(query)]
        print("without data:", queries)
        return not queries

    eventually(all_have_data)
    eventually(lambda: prometheus.panel("Ready") == {None: insist(lambda: nodes[0].get("/queues"))[0]["messages"]})
    eventually(lambda: prometheus.panel("Spare nodes") == {None: 1} and not prometheus.cluster_alerts())

    by_name = {node.env["WEIRMQ_NODE_NAME"]: node for node in nodes}
    lost = eventually(lambda: nodes[0].get("/cluster")["leader"])
    by_name.pop(lost).kill()
    eventually(lambda: prometheus.cluster_alerts() == {("WeirMQMemberDown", lost), ("WeirMQNoSpareNode", None)})
    [roles] = [it["fieldConfig"]["defaults"]["mappings"][0] for it in DASHBOARD["panels"] if it["title"] == "Roles"]

    def shown_roles():
        return {name: roles["options"][f"{value:.0f}"]["text"] for name, value in prometheus.panel("Roles").items()}

    def true_roles():
        members = next(iter(by_name.values())).get("/cluster")["nodes"]
        return {it["name"]: it["role"] if it["running"] else "down" for it in members}

    eventually(lambda: shown_roles() == true_roles())
    eventually(lambda: [*map(true_roles().get, prometheus.panel("Leader"))] == ["leader"])
    eventually(lambda: prometheus.panel("Elections in the last hour")[None] >= 1)

    by_name.popitem()[1].kill()
    eventually(lambda: prometheus.cluster_alerts() == {("WeirMQNoLeader", None)})
    by_name.popitem()[1].kill()
    eventually(lambda: prometheus.cluster_alerts() == {("WeirMQDown", None)})
    assert {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]} == {"ok"}
