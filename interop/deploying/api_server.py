"""As much of Kubernetes' API as Helm needs to look up what a release has installed."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KINDS = {"v1": ["ConfigMap", "Secret", "Service"], "apps/v1": ["StatefulSet"], "policy/v1": ["PodDisruptionBudget"]}


def root_of(version):
    return f"/apis/{version}" if "/" in version else f"/api/{version}"


def answers_for(objects):
    groups = [{"groupVersion": version, "version": "v1"} for version in KINDS if "/" in version]
    answers = {
        "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0"},
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {"groups": [{"name": it["groupVersion"].split("/")[0], "versions": [it]} for it in groups]},
    }
    for version, kinds in KINDS.items():
        resources = [{"name": f"{it.lower()}s", "kind": it, "namespaced": True, "verbs": ["get"]} for it in kinds]
        answers[root_of(version)] = {"kind": "APIResourceList", "groupVersion": version, "resources": resources}
    for (kind, name), it in objects.items():
        answers[f"{root_of(it['apiVersion'])}/namespaces/{it['metadata']['namespace']}/{kind.lower()}s/{name}"] = it
    return answers


@contextmanager
def cluster_with(objects, directory):
    """Yields the flags with which `helm template` renders an upgrade of a release that has these objects."""
    answers = answers_for(objects)
    missing = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "NotFound", "code": 404}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path.split("?")[0], missing)
            self.send_response(answer.get("code", 200))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "current-context": "test",
        }
        (directory / "kubeconfig").write_text(json.dumps(config))
        flags = ["--dry-run=server", "--is-upgrade", "--disable-openapi-validation", "--take-ownership"]
        try:
            yield [f"--kubeconfig={directory / 'kubeconfig'}", *flags]
        finally:
            server.shutdown()
