"""The Compose file as Compose reads it, and its services as local processes."""

import json
import subprocess
from contextlib import contextmanager

from conftest import ROOT
from pods import CLEAN_ENV, Container, loopback_addresses

SECRETS = {"WEIRMQ_CLUSTER_SECRET": "only-for-these-tests", "WEIRMQ_PASSWORD": "secret"}


def read_compose(variables):
    """It needs no engine."""
    file = ["--file", ROOT / "packaging/docker/compose.yaml", "--env-file", "/dev/null"]
    command = ["docker-compose", *file, "config", "--format", "json"]
    return subprocess.run(command, env=CLEAN_ENV | variables, capture_output=True, text=True, timeout=120)


@contextmanager
def services(directory):
    """Yields a container for each, which has not been started."""
    result = read_compose(SECRETS)
    assert (result.returncode, result.stderr) == (0, "")
    described = json.loads(result.stdout)["services"]
    addresses = dict(zip(described, loopback_addresses(3), strict=True))
    hosts = {f"{name}:25672": f"{address}:25672" for name, address in addresses.items()}
    # The image's own command and variables, with every interface spelt out so that it can be replaced.
    arguments = ["serve", "--amqp-listen=0.0.0.0:5672", "--http-listen=0.0.0.0:15672"]
    containers = []
    for name, service in described.items():
        [volume] = service["volumes"]
        assert f"WEIRMQ_DATA_DIR={volume['target']} " in (ROOT / "Dockerfile").read_text()
        env = {"WEIRMQ_DATA_DIR": str(directory / volume["source"]), **service["environment"]}
        containers.append(Container(addresses[name], arguments, env, hosts))
        containers[-1].health_check = service["healthcheck"]["test"]
    try:
        yield containers
    finally:
        for container in containers:
            container.kill()
