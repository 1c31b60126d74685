"""The Compose file, and the image's health check."""

from compose import SECRETS, read_compose, services
from conftest import ROOT, eventually
from pods import store, stored


def is_healthy(container, flags):
    return container.execute(ROOT / "packaging/docker/healthcheck", *flags, str(container.process.pid)).returncode == 0


def is_ready(container):
    kind, program, *flags = container.health_check
    assert (kind, program) == ("CMD", "weirmq-healthcheck")
    return is_healthy(container, flags)


def test_it_starts_nothing_without_its_secrets():
    for missing in SECRETS:
        result = read_compose({name: value for name, value in SECRETS.items() if name != missing})
        assert result.returncode != 0 and missing in result.stderr


def test_its_services_are_healthy_once_they_have_formed_a_cluster(tmp_path):
    with services(tmp_path) as (first, second, third):
        first.start()
        eventually(lambda: is_healthy(first, []))
        assert not is_ready(first)
        second.start()
        third.start()
        eventually(lambda: all(map(is_ready, [first, second, third])))
        store(first, "kept")
        first.kill()
        assert stored(second) == ["kept"]
        eventually(lambda: "n1 is down" in third.execute("weirmq", "status").stderr)
