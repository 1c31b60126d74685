"""The recipes in every language, and the snippets of the manual, run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, WEIRMQ

EXAMPLES = ROOT / "examples"
RECIPES = sorted(path.stem for path in (EXAMPLES / "python").glob("*.py") if path.stem != "demo")
BUILT = Path(os.environ.get("EXAMPLES_DIR", Path(WEIRMQ).parent))
JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ["amqp-client", "slf4j-api", "slf4j-nop"])


def run(broker, *command, cwd=None, **env):
    env = {**broker.env, "PATH": f"{Path(WEIRMQ).parent}:{os.environ['PATH']}", **env}
    return subprocess.run(command, env=env, cwd=cwd, check=True, timeout=120, stdout=subprocess.PIPE, text=True).stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_works_both_ways_in_python_and_rust(broker, redis, recipe):
    for command in ([sys.executable, EXAMPLES / f"python/{recipe}.py"], [BUILT / "weirmq-recipes", recipe]):
        assert run(broker, *command, REDIS_URL=redis.url).count("way: ok") == 2


def test_the_librarys_first_example(broker):
    run(broker, BUILT / "examples/first_worker")
    assert broker.get("/queues/%2F/orders")["message_stats"]["ack"] == 1


def test_the_librarys_redis_store_skips_a_finished_id(broker, redis):
    assert run(broker, BUILT / "examples/skip_duplicates", REDIS_URL=redis.url) == "charged 7\ncharged 8\n"


def test_java(broker):
    assert "ok" in run(broker, "java", "-cp", JARS, EXAMPLES / "java/DelayCancelRetry.java")


def test_node(broker):
    assert "ok" in run(broker, "node", EXAMPLES / "node/delay-cancel-retry.mjs")


@pytest.mark.parametrize("page", ["README.md", "README.zh-CN.md"])
def test_the_readmes_example(broker, page):
    [example] = blocks(page, "python")
    assert run(broker, sys.executable, "-c", example.replace("amqp://localhost", broker.amqp)) == "cancel order 1002\n"


def test_the_pages_cluster_survives_its_leader(broker, tmp_path):
    script = "trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT\n" + "".join(blocks("docs/clustering.md", "sh"))
    assert '"payload":"order 1"' in run(broker, "bash", "-euc", script, cwd=tmp_path)


@pytest.mark.parametrize("page", ["docs/backup.md", "docs/cli.md", "docs/operations.md"])
def test_a_pages_commands(broker, tmp_path, page):
    """A block that is marked `sh` needs only a running broker. One marked `console` needs more."""
    script = "".join(blocks(page, "sh"))
    assert "weirmq" in script
    run(broker, "bash", "-euc", script, cwd=tmp_path, WEIRMQ_AMQP_URL=broker.amqp)
