"""clients/typescript from its tarball, and pods in both languages, on the real SDKs."""

import json
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import fleetui
from fleetui.engine.duties.backlog import Backlog
from fleetui.guard.fallback import BATCHES
from fleetui.guard.spool import backlog
from fleetui.state.context import Context
from tests.stores.adapters import Folder
from tests.stores.test_backends import KEY, entries
from tests.stores.test_own_stores import NODE
from tests.support.command import fleetui as run_fleetui
from tests.support.lab.sdk import FlakyStore
from tests.support.plain_stores import plain_call
from tests.support.pods import traffic, typescript
from tests.support.pods.cluster import Cluster
from tests.support.servers import NotInstalled, RedisServer
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
on_claude = pytest.mark.parametrize("harness", ["claude"])


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    try:
        return typescript.build_service(tmp_path_factory.mktemp("typescript"))
    except NotInstalled as install:
        pytest.skip(f"install with: {install}")


@pytest.fixture
def store():
    """On a server of its own, which may be made to refuse writes."""
    with RedisServer() as server:
        yield server.fresh_url()


@pytest.fixture
def cluster_with(lab, harness, store, service):
    with ExitStack() as stack:
        yield lambda **settings: Cluster(lab, stack, store, service, **settings)


def end(pod, number=signal.SIGKILL):
    pod.signal(number)
    pod.remove()


def test_the_package_depends_on_nothing_and_passes_its_own_tests(service):
    manifest = json.loads((service / "node_modules/fleetui/package.json").read_text())
    assert [field for field in manifest if "ependencies" in field] == ["devDependencies"]
    shutil.copytree(typescript.CLIENT / "test", service / "test")
    shutil.copy(typescript.CLIENT / "vectors.json", service)
    tests = sorted(service.glob("test/*.test.js"))
    said = typescript.run(service, "node", "--test", "--test-reporter=tap", *tests)
    assert "ok" in said and "# fail 0" in said and "# pass 0" not in said


def test_the_docs_example_compiles_against_the_real_sdk(service):
    page = (Path(__file__).parents[2] / "docs/services.md").read_text()
    (service / "example.ts").write_text(re.search(r"```ts\n(.*?)```", page, re.DOTALL)[1])
    (service / "stores.d.ts").write_text(
        'import type { SessionStore } from "@anthropic-ai/claude-agent-sdk";\n'
        "export function openStore(url: string | undefined): Required<SessionStore>;"
    )
    typescript.compile_strictly(service, "example.ts")


SERVE = """
import { query } from "@anthropic-ai/claude-agent-sdk";
const [adapter, cwd, prompt, resume] = process.argv.slice(1);
const sessionStore = await (await import(adapter)).default();
const options = { cwd, sessionStore, ...(resume && { resume }) };
let session;
for await (const message of query({ prompt, options })) session = message.session_id;
console.log(session);
"""
DELETE = """
import { guard } from "fleetui";
const { default: open } = await import(process.argv[1]);
const [store, fallback] = [await open(), await open()];
[store.folder, fallback.folder] = process.argv.slice(2);
const key = { projectKey: "-srv-shop", sessionId: "one" };
await guard(store, { name: "prod", fallback }).delete(key);
"""


async def test_typescript_deletes_a_session_that_python_has_only_in_the_fallback(
    service, home, monkeypatch
):
    for folder in (folders := [home / "store", home / "fallback"]):
        folder.mkdir()
    monkeypatch.setenv("STORE_FOLDER", str(folders[1]))
    (flaky := FlakyStore(Folder(folders[0]))).down = True
    pod = fleetui.guard(flaky, name="prod", fallback=NODE)
    await pod.append(KEY, entries("a"))
    await pod.append(KEY | {"subpath": "subagents/agent-a"}, entries("x"))
    assert len(await pod.fallback.headers()) == 2
    adapter = NODE.removeprefix("node:")
    typescript.run(service, "node", "--input-type=module", "-e", DELETE, adapter, *folders)
    flaky.down = False
    assert await pod.flush() and await pod.load(KEY) is None
    assert not list(folders[0].iterdir())


@on_claude
def test_each_language_goes_on_from_what_the_other_left_in_the_fallback(cluster_with, redis_url):
    cluster = cluster_with(fallback=redis_url)
    cluster.refuse_writes()
    session = None
    for number, language in enumerate(("typescript", "python", "typescript"), 1):
        session = (pod := cluster.start_pod(language)).ask(f"turn{number} TOOL", session)
        end(pod)
    assert cluster.lab.shown("turn3").prompts == [f"turn{n} TOOL" for n in (1, 2, 3)]
    cluster.refuse_writes(False)
    (pod := cluster.start_pod("typescript")).ask("turn4", session)
    until(lambda: not plain_call(redis_url, "list_sessions", BATCHES))
    end(pod)
    assert cluster.recalled(session) == ["turn1", "turn2", "turn3", "turn4"]


@on_claude
def test_what_typescript_keeps_back_is_rejoined_by_a_repair(cluster_with, redis_url):
    cluster = cluster_with(fallback=redis_url)
    session = (pod := cluster.start_pod("typescript")).ask("turn1", None)
    cluster.refuse_writes()
    pod.ask("turn2", session)
    end(pod)
    cluster.refuse_writes(False)
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(cluster.settings, "FLEETUI_FALLBACK")
        (blind := cluster.start_pod("typescript")).ask("turn3", session)
    (pod := cluster.start_pod("typescript")).ask("turn4", session)
    for each in (blind, pod):
        end(each, signal.SIGTERM)
    assert cluster.lab.shown("turn4").prompts == ["turn1", "turn3", "turn4"]
    assert cluster.fleetui("check").returncode == 1
    repaired = cluster.fleetui("mirror", "repair", "--yes")
    assert repaired.returncode == 0, repaired.stdout + repaired.stderr
    assert cluster.recalled(session) == ["turn1", "turn2", "turn3", "turn4"]
    assert cluster.fleetui("check").returncode == 0


@on_claude
@pytest.mark.parametrize("language", traffic.LANGUAGES)
def test_the_recipe_has_stored_a_finished_tool_call_before_its_turn_ends(
    cluster_with, store, language
):
    from claude_agent_sdk import project_key_for_directory

    cluster = cluster_with()
    (pod := cluster.start_pod(language)).send("turn1 TOOL HANG", None)
    cluster.lab.shown("turn1")
    cluster.lab.model.release()
    project = project_key_for_directory(cluster.cwd)

    def stored():
        listed = plain_call(store, "list_sessions", project)
        return [plain_call(store, "load", {"project_key": project} | each) for each in listed]

    until(lambda: "tool_result" in json.dumps(stored()))
    assert not pod.is_done_with("turn1 TOOL HANG")
    end(pod)


@on_claude
def test_a_typescript_pod_with_no_fallback_reports_a_spool_that_a_node_can_deliver(
    cluster_with, store
):
    cluster = cluster_with()
    session = (pod := cluster.start_pod("typescript")).ask("turn1", None)
    cluster.refuse_writes()
    pod.ask("turn2", session)
    pod.signal(signal.SIGTERM)
    pod.wait()
    cluster.refuse_writes(False)
    checked = cluster.fleetui("check", "--json")
    assert checked.returncode == 1 and "left undelivered by guard at exit" in checked.stdout
    beside = Context.load({"store": store, "state_dir": str(pod.state_dir)})
    until(lambda: Backlog(beside, on_duty=False).deliver() or not backlog(beside))
    assert cluster.recalled(session) == ["turn1", "turn2"]
    assert cluster.fleetui("check").returncode == 0


@pytest.mark.parametrize("outages", [True, False])
def test_a_small_run_of_the_benchmark(home, service, store, redis_server, outages):
    second = {name: redis_server.start().fresh_url() for name in ("fallback", "fleet")}
    outcome = traffic.run(
        home.parent / "lab",
        service,
        10 if outages else 6,
        outages=outages,
        pods=2,
        store=store,
        **second,
    )
    assert not (outcome.forgotten or outcome.shown_twice or outcome.check), outcome
    assert outcome.counts["kept in the fallback"] if outages else not outcome.pages, outcome


@on_claude
def test_a_typescript_service_is_repaired_through_its_own_adapter(lab, harness, service):
    def ask(prompt, session=""):
        command = ["node", "--input-type=module", "-e", SERVE, NODE.removeprefix("node:")]
        done = subprocess.run(
            [*command, str(cwd), prompt, session],
            cwd=service,
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[-1]

    def repair(*options):
        done = run_fleetui("mirror", "repair", session, "--yes", *options, env=env)
        assert done.returncode == 0, done.stdout + done.stderr

    (folder := lab.root / "store").mkdir()
    env = lab.env | {"STORE_FOLDER": str(folder), "FLEETUI_STORE": NODE, "FLEETUI_GRACE": "0"}
    cwd = lab.repo()
    session = ask("apple")
    [file] = folder.iterdir()
    file.write_bytes(re.sub(rb".*echo: apple.*", b"null", file.read_bytes()))
    repair()
    ask("served", session)
    assert "echo: apple" in json.dumps(lab.shown("served").body)
    lab.turn("claude", cwd, "by hand", resume=session)
    repair("--keep", "local")
    ask("next", session)
    assert lab.shown("next").prompts == ["apple", "by hand", "next"]
    assert run_fleetui("check", env=env).returncode == 0
