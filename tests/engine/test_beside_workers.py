"""A node beside the real SDKs' workers, with default settings, judged by what the model is sent."""

import json
import os
import re
import shutil
from signal import SIGTERM

import pytest
import yaml

import fleetui
from fleetui.stores.urls import open_backend
from tests.support.sidecar_pod import ROOT, Pod, PodWorker, python_service, signal
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("harness", ["claude"])]

OTHER = 54_321
TYPESCRIPT = ROOT / ".tools/typescript"
POD = yaml.safe_load((ROOT / "deploy/sidecar.yaml").read_text())["spec"]["template"]["spec"]
[SIDECAR] = POD["initContainers"]


@pytest.fixture
def link(proxy, redis_url):
    return proxy(redis_url)


@pytest.fixture
def session(lab, redis_url):
    """One turn is stored, and no disk has it."""
    service = lab.another().sdk_turns("/", ["turn one"], fleetui.open_store(redis_url))
    return service.id


def recalled(lab, redis_url, session):
    lab.another("next").sdk_turns("/", ["again"], fleetui.open_store(redis_url), resume=session)
    return re.findall(r"turn (\w+)", " ".join(lab.shown("again").prompts))


def test_a_root_node_heals_another_users_worker_with_another_tmpdir(
    lab, harness, session, link, redis_url
):
    with Pod(lab.model, store=redis_url, users=OTHER, grace=1) as pod:
        pod.node()
        command = python_service(link.url, "/", session)
        worker = PodWorker(pod, pod.disk(OTHER), command, uid=OTHER)
        worker.turn("turn two")
        assert pod.rows()[session]["pid"]
        link.cut()
        worker.turn("turn three")
        worker.finish()
        until(lambda: "mirror.repaired" in pod.node_log)
    assert recalled(lab, redis_url, session) == ["one", "two", "three"]


def test_a_throw_away_config_folder_is_like_any_temporary_home(
    lab, harness, session, link, redis_url
):
    with Pod(lab.model, store=redis_url, grace=0) as pod:
        disk = pod.disk()
        config = disk.root / "work/request-1"
        env = {"CLAUDE_CONFIG_DIR": str(config)}
        worker = PodWorker(pod, disk, python_service(link.url, "/"), env=env)
        new = worker.turn("turn two")
        link.cut()
        worker.turn("turn three")
        until(lambda: pod.rows()[new]["at_risk"])
        pod.env["FLEETUI_AUTO_REPAIR"] = "false"
        pod.node()
        until(lambda: pod.has_rescued("turn three"))
        worker.finish()
        shutil.rmtree(config)
        assert pod.run("mirror", "repair", new, "--yes").returncode == 0
    assert recalled(lab, redis_url, new) == ["two", "three"]


def sidecar_pod(lab, **settings):
    """As the manifest has it: one pid namespace, one user, and no volume that both mount."""
    assert POD["shareProcessNamespace"] and "volumeMounts" not in POD["containers"][0]
    own = {name["name"].removeprefix("FLEETUI_"): name["value"] for name in SIDECAR["env"]}
    return Pod(lab.model, uid=POD["securityContext"]["runAsUser"], **own, **settings)


def typescript_service(pod, redis_url, session):
    if not (TYPESCRIPT / "installed.json").exists():
        pytest.skip("install with: sudo apt-get install npm")
    store, stored = open_backend(redis_url), pod.root / "stored.jsonl"
    [key] = store.list_all()
    stored.write_bytes(b"\n".join(store.read(key).entries))
    return "node", ROOT / "tests/support/resuming_service.mjs", TYPESCRIPT, stored, "/", session


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_sidecar_delivers_at_sigterm_and_leaves_no_alarm(
    lab, harness, session, link, redis_url, fleet_at, language
):
    viewer = fleet_at(redis_url, store=redis_url).host("laptop")
    # With this `grace` nothing is overdue, so the turn is still only here when the pod ends.
    with sidecar_pod(lab, store=redis_url, fleet=redis_url, grace=600) as pod:
        node = pod.node(*SIDECAR["args"])
        command = python_service(link.url, "/", session)
        if language == "typescript":
            command = typescript_service(pod, redis_url, session)
        worker = PodWorker(pod, disk := pod.disk(pod.uid), command, uid=pod.uid, is_contained=True)
        if language == "python":
            worker.turn("a greeting")
            viewer.row(session, host="pod", state="idle")
            link.cut()
        worker.turn("turn two")
        assert not list(disk.root.rglob("*.jsonl"))
        worker.kill()
        signal(node, SIGTERM)
        assert node.wait() == 0, pod.node_log
    check = viewer.json("check")
    assert [host["name"] for host in check["health"]["hosts"]] == ["laptop"]
    assert ("pod", "mirror.repaired") in [
        (event["host"], event["kind"])
        for event in map(json.loads, viewer.run("events", "--json").stdout.splitlines())
    ]
    assert recalled(lab, redis_url, session) == ["one", "two"]


def test_a_sidecar_that_cannot_deliver_says_so_and_stays_in_the_fleet(
    lab, harness, session, link, redis_url, fleet_at
):
    viewer = fleet_at(redis_url, store=redis_url).host("laptop")
    with sidecar_pod(lab, store=link.url, fleet=redis_url) as pod:
        node = pod.node(*SIDECAR["args"])
        command = python_service(link.url, "/", session)
        worker = PodWorker(pod, pod.disk(pod.uid), command, uid=pod.uid, is_contained=True)
        worker.turn("turn two")
        link.cut()
        worker.turn("turn three")
        worker.kill()
        signal(node, SIGTERM)
        assert node.wait() == 1
        assert f"claude {session} was not delivered" in pod.node_log
    viewer.fleet.age(60, "hosts")
    assert "pod has been silent" in viewer.run("check").stdout


@pytest.mark.parametrize("is_new", [False, True], ids=["resumed", "new"])
def test_a_sidecar_that_ends_in_an_outage_uses_the_fallback(
    lab, harness, session, link, redis_url, postgres_url, fleet_at, is_new
):
    settings = {"store": link.url, "fallback": postgres_url}
    other = fleet_at(redis_url, **settings).host("other")
    with sidecar_pod(lab, fleet=redis_url, **settings) as pod:
        node = pod.node(*SIDECAR["args"])
        command = python_service(link.url, "/", "" if is_new else session)
        worker = PodWorker(pod, pod.disk(pod.uid), command, uid=pod.uid, is_contained=True)
        if not is_new:
            worker.turn("turn two")
        link.cut()
        session = worker.turn("turn three")
        worker.kill()
        signal(node, SIGTERM)
        assert node.wait() == 0, pod.node_log
        assert f"claude {session} waits in the fallback" in pod.node_log
    link.heal()
    other.watch(is_node=True)
    until(lambda: "turn three" in other.run("log", session).stdout)
    until(lambda: other.run("check").returncode == 0)
    assert recalled(lab, redis_url, session) == (["three"] if is_new else ["one", "two", "three"])


def test_a_sidecar_with_nothing_to_deliver_leaves_in_an_outage_too(
    lab, harness, session, link, redis_url, fleet_at
):
    viewer = fleet_at(redis_url, store=redis_url).host("laptop")
    with sidecar_pod(lab, store=link.url, fleet=redis_url) as pod:
        node = pod.node(*SIDECAR["args"])
        command = python_service(link.url, "/", session)
        worker = PodWorker(pod, pod.disk(pod.uid), command, uid=pod.uid, is_contained=True)
        worker.turn("turn two")
        viewer.row(session, host="pod", mirror="synced", state="idle")
        link.cut()
        signal(node, SIGTERM)  # Without a sidecar's ordering, both get it at once.
        worker.finish()
        assert node.wait() == 0, pod.node_log
    assert len(viewer.json("check")["health"]["hosts"]) == 1


def test_a_glob_of_temporary_homes_covers_those_that_the_typescript_sdk_nests(
    lab, harness, session, redis_url, fleet_at
):
    """The node is outside the pod's sight, and knows only the glob."""
    with Pod(lab.model) as pod:
        disk = pod.disk()
        host = fleet_at(None, store=redis_url, grace=1).host(
            "outside", homes=f"{disk.root}/tmp/claude-resume-*"
        )
        node = host.watch(is_node=True)
        worker = PodWorker(pod, disk, typescript_service(pod, redis_url, session))
        worker.turn("turn two")
        worker.finish()
        until(lambda: "mirror.repaired" in [event.kind for event in node.events])
    [origin] = [event.detail for event in node.events if event.kind == "mirror.rescued"]
    assert f"{os.sep}.claude{os.sep}claude-resume-" in origin
    assert recalled(lab, redis_url, session) == ["one", "two"]
