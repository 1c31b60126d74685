"""The Helm chart: what it renders, and the brokers that its arguments start."""

import base64
import ssl
import subprocess
import urllib.request

import pytest
from api_server import cluster_with
from conftest import ROOT, eventually
from pods import CHART, Pod, helm, loopback_addresses, render, store, stored

THREE = "--set=replicas=3"
RULES = ROOT / "packaging/prometheus/alerts.yml"
EVERYTHING = [
    "--set=replicas=3,tlsSecret=tls,existingSecret=own,monitoring.enabled=true,monitoring.labels.release=ours",
    "--set=image.pullSecrets={registry},storage.className=fast,priorityClassName=high,nodeSelector.disk=ssd",
    "--set=tolerations[0].operator=Exists,podAnnotations.team=shop,service.annotations.team=shop,bindAddress=[::]",
    f"--set-file=monitoring.rules={RULES}",
]


@pytest.fixture
def start(tmp_path):
    """Starts the pod with this number. Its address and its volumes are those of the last with that number."""
    addresses, pods = loopback_addresses(3), []

    def start(objects, number):
        pods.append(Pod(objects, number, addresses, tmp_path))
        pods[-1].start()
        return pods[-1]

    yield start
    for pod in pods:
        pod.kill()


@pytest.mark.parametrize("flags", [[], [THREE], EVERYTHING], ids=["one", "three", "everything"])
def test_it_lints_and_runs_without_root(flags):
    result = helm("lint", "--strict", CHART, *flags)
    assert result.returncode == 0, result.stdout
    objects = render(*flags)
    template = objects["StatefulSet", "mq-weirmq"]["spec"]["template"]
    user = template["spec"]["securityContext"]["runAsUser"]
    assert user > 0 and f"\nUSER {user}\n" in (ROOT / "Dockerfile").read_text()
    selectors = [it["spec"]["selector"] for it in objects.values() if "selector" in it.get("spec", {})]
    assert all(it.get("matchLabels", it).items() <= template["metadata"]["labels"].items() for it in selectors)
    assert (("PodDisruptionBudget", "mq-weirmq") in objects) == bool(flags)


def test_the_rules_of_a_release_watch_the_job_that_its_monitor_makes():
    objects = render(*EVERYTHING)
    [endpoint] = objects["PodMonitor", "mq-weirmq"]["spec"]["podMetricsEndpoints"]
    [job] = [it["replacement"] for it in endpoint["relabelings"] if it["targetLabel"] == "job"]
    rules = [rule for group in objects["PrometheusRule", "mq-weirmq"]["spec"]["groups"] for rule in group["rules"]]
    assert len(rules) == RULES.read_text().count("- alert:")
    assert all(f'{{job="{job}"}}' in rule["expr"] and "=~" not in rule["expr"] for rule in rules)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mq", "--set=replicas=2"], "must be one of 1, 3"),
        (["mq", "--set=replicaCount=3"], "replicaCount"),
        (["m" * 46], "at most 52"),
    ],
)
def test_a_mistake_is_refused_by_name(arguments, cause):
    assert cause in helm("template", arguments[0], CHART, *arguments[1:]).stderr


def test_an_upgrade_keeps_the_secret_and_cannot_shrink_a_cluster(tmp_path):
    installed, secret = render(THREE), ("Secret", "mq-weirmq")
    assert len({*installed[secret]["data"].values(), *render(THREE)[secret]["data"].values()}) == 4
    with cluster_with(installed, tmp_path) as upgrade:
        assert render(THREE, *upgrade) == installed
        assert "cannot go on alone" in helm("template", "mq", CHART, "--namespace=shop", *upgrade).stderr


def test_three_pods_form_a_cluster_and_are_upgraded_one_at_a_time(start, tmp_path):
    installed = render(THREE)
    pods = [start(installed, number) for number in range(2)]
    eventually(lambda: all(pod.passes("startup") and pod.passes("liveness") for pod in pods))
    assert not any(pod.passes("readiness") for pod in pods)
    pods.append(start(installed, 2))
    for pod in pods:
        pod.await_ready()

    with cluster_with(installed, tmp_path) as upgrade:
        upgraded = render(THREE, "--set=config=cluster_name = upgraded", *upgrade)
    templates = [objects["StatefulSet", "mq-weirmq"]["spec"]["template"] for objects in [installed, upgraded]]
    assert templates[0] != templates[1], "Kubernetes would restart no pod"
    for number in [2, 1, 0]:
        pods[number].stop()
        store(pods[number - 1], f"without {number}")
        pods[number] = start(upgraded, number)
        pods[number].await_ready()
    assert stored(pods[0]) == ["without 2", "without 1", "without 0"]
    eventually(lambda: "upgraded" in pods[0].execute("weirmq", "status").stdout)


def test_one_pod_grows_to_three_with_its_messages_and_password(start, tmp_path):
    installed = render()
    single = start(installed, 0)
    single.await_ready()
    store(single, "from before")

    with cluster_with(installed, tmp_path) as upgrade:
        grown = render(THREE, *upgrade)
    pods = [start(grown, number) for number in [1, 2]]
    eventually(lambda: all(pod.passes("startup") for pod in pods))
    assert single.passes("readiness") and not any(pod.passes("readiness") for pod in pods)
    single.stop()
    pods.append(start(grown, 0))
    for pod in pods:
        pod.await_ready()
    pods.pop().kill()
    assert stored(pods[0]) == ["from before"]


def test_a_certificate_adds_both_listeners_and_a_path_prefix_fails_no_probe(start, tmp_path):
    objects = render("--set=tlsSecret=tls,config=management.path_prefix = /mq")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=mq -addext basicConstraints=CA:FALSE"
    files = ["-out", "tls.crt", "-keyout", "tls.key"]
    subprocess.run(["openssl", *request.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    data = {name: base64.b64encode((tmp_path / name).read_bytes()) for name in files[1::2]}
    pod = start(objects | {("Secret", "tls"): {"data": data}}, 0)
    pod.await_ready()
    assert pod.passes("startup") and pod.passes("liveness")
    assert ssl.get_server_certificate((pod.address, 5671)) == (tmp_path / "tls.crt").read_text()
    context = ssl.create_default_context(cafile=tmp_path / "tls.crt")
    context.check_hostname = False
    with urllib.request.urlopen(f"https://{pod.address}:15671/mq/", context=context) as page:
        assert b"WeirMQ" in page.read()
