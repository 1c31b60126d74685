"""Runs what the chart or the Compose file describes as local processes, each on a loopback address of its own."""

import base64
import os
import random
import re
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from conftest import ROOT, WEIRMQ, Server, eventually

CHART = ROOT / "packaging/helm/weirmq"
# Not the developer's own cluster, engine or broker.
CLEAN_ENV = {"PATH": f"{Path(WEIRMQ).parent}:{os.environ['PATH']}", "KUBECONFIG": os.devnull}


def helm(*arguments):
    # It would cache what it learns of a cluster.
    with tempfile.TemporaryDirectory() as home:
        env = CLEAN_ENV | {"HOME": home}
        return subprocess.run(["helm", *arguments], env=env, capture_output=True, text=True, timeout=120)


def render(*flags, release="mq"):
    """The chart's objects by kind and name."""
    result = helm("template", release, CHART, "--namespace=shop", *flags)
    assert result.returncode == 0, result.stderr
    return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(result.stdout) if it}


def loopback_addresses(count):
    network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
    return [f"{network}.{number + 1}" for number in range(count)]


def status_of(url):
    try:
        with urllib.request.urlopen(url, timeout=30) as answer:
            return answer.status
    except urllib.error.HTTPError as refusal:
        return refusal.code
    except OSError:
        return None


class Container(Server):
    """`local` maps each host name and mounted path to what stands for it here. Nothing else of the spec changes."""

    def __init__(self, address, arguments, env, local):
        local = {**local, "0.0.0.0": address}
        pattern = re.compile("|".join(map(re.escape, sorted(local, key=len, reverse=True))))

        def localise(text):
            return pattern.sub(lambda found: str(local[found[0]]), text)

        self.arguments = [localise(argument) for argument in arguments]
        self.env = CLEAN_ENV | {name: localise(value) for name, value in env.items()}
        for peer in re.findall(r"=([^=,\s]+):25672", " ".join([*self.arguments, *self.env.values()])):
            assert peer.startswith("127."), f"no container has the name {peer}"
        self.address, self.process = address, None
        self.amqp, self.http = f"amqp://{address}:5672", f"http://{address}:15672"
        self.login = f"{env['WEIRMQ_USER']}:{env['WEIRMQ_PASSWORD']}"

    def start(self):
        self.process = subprocess.Popen([WEIRMQ, *self.arguments], env=self.env)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def execute(self, *command):
        """As `kubectl exec` would, but for the address."""
        return subprocess.run(command, env=self.env | {"WEIRMQ_URL": self.http}, capture_output=True, text=True)


class Pod(Container):
    """The pod with this number, of the one StatefulSet among `objects`. Its volumes are under `directory`."""

    def __init__(self, objects, number, addresses, directory):
        [stateful_set] = [it for (kind, _), it in objects.items() if kind == "StatefulSet"]
        set_name, namespace = (stateful_set["metadata"][field] for field in ["name", "namespace"])
        spec = stateful_set["spec"]["template"]["spec"]
        [self.container] = spec["containers"]
        self.name = f"{set_name}-{number}"

        def secret_value(name, key):
            return base64.b64decode(objects["Secret", name]["data"][key])

        def value_of(variable):
            match variable:
                case {"value": value}:
                    return value
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    return self.name
            return secret_value(**variable["valueFrom"]["secretKeyRef"]).decode()

        def files_of(volume):
            if "configMap" in volume:
                data = objects["ConfigMap", volume["configMap"]["name"]]["data"]
                return {key: text.encode() for key, text in data.items()}
            secret = volume["secret"]["secretName"]
            return {key: secret_value(secret, key) for key in objects["Secret", secret]["data"]}

        volumes = {claim["metadata"]["name"]: {} for claim in stateful_set["spec"]["volumeClaimTemplates"]}
        volumes |= {volume["name"]: files_of(volume) for volume in spec["volumes"]}
        local = {}
        for mount in self.container["volumeMounts"]:
            local[mount["mountPath"]] = folder = directory / self.name / mount["name"]
            folder.mkdir(parents=True, exist_ok=True)
            for key, content in volumes[mount["name"]].items():
                (folder / key).write_bytes(content)

        # Only then does DNS know a pod that is not ready yet.
        service = objects["Service", stateful_set["spec"]["serviceName"]]
        assert service["spec"]["clusterIP"] == "None" and service["spec"]["publishNotReadyAddresses"]
        domain = f"{service['metadata']['name']}.{namespace}.svc.cluster.local"
        local |= {f"{set_name}-{other}.{domain}": address for other, address in enumerate(addresses)}

        env = {variable["name"]: value_of(variable) for variable in self.container["env"]}
        arguments = [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], it) for it in self.container["args"]]
        super().__init__(addresses[number], arguments, env, local)

    def passes(self, probe):
        target = self.container[f"{probe}Probe"]["httpGet"]
        [port] = [port["containerPort"] for port in self.container["ports"] if port["name"] == target["port"]]
        return status_of(f"http://{self.address}:{port}{target['path']}") == 200

    def await_ready(self):
        eventually(lambda: self.passes("readiness"))


def insist(act):
    """Repeats what a change of leader has interrupted, as a busy machine can cause at any time."""

    def attempt():
        try:
            return [act()]
        except urllib.error.HTTPError as refusal:
            if refusal.code != 503:
                raise

    return eventually(attempt)[0]


def store(node, text, headers=None):
    """Puts a message into the queue `orders`, once."""
    queue = {"durable": True, "arguments": {"x-message-deduplication": True}}
    properties = {"delivery_mode": 2, "headers": {"x-deduplication-header": text, **(headers or {})}}
    message = {"routing_key": "orders", "payload": text, "payload_encoding": "string", "properties": properties}
    insist(lambda: node.request("PUT", "/queues/%2F/orders", queue))
    insist(lambda: node.request("POST", "/exchanges/%2F/amq.default/publish", message))


def stored(node):
    return [item["payload"] for item in insist(lambda: node.get("/queues/%2F/orders/messages"))["items"]]
