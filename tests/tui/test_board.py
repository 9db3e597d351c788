"""Keys and the mouse, on the staged fleet."""

import time
from pathlib import Path
from random import Random

import pytest
from textual.events import Paste

from fleetui import log
from fleetui.model.errors import UsageError
from fleetui.model.event import Event
from fleetui.model.update import Alert, Update
from fleetui.state.runs import Run, Runs
from fleetui.state.search_text import FORMAT
from fleetui.tui.actions import ACTIONS, IN_TRANSCRIPT
from fleetui.tui.keymap import Keymap
from fleetui.tui.styling import sentence
from tests.support.command import fleetui_json
from tests.support.entries import append
from tests.support.mirroring import claude_key, claude_turns
from tests.support.reading import read, said
from tests.tui.seat import dashboard

HOSTILE = "[/][bold]x[@click=app.quit]\x1b]52;c;aGk=\x07\x1b[2J\u202eevil\nnext"


async def test_the_cursor_stays_on_its_session_when_rows_move(stage):
    async with stage.dashboard() as seat:
        session = await seat.go_to("T-202")
        before = seat.board.listing.page.position(session.ref)
        late = stage.authors["T-302"]
        stage.looks[late.id]["state"] = "waiting"
        late.prompt("May I?")
        await seat.sees("2 waiting")
        assert seat.board.selected.ref == session.ref
        assert seat.board.listing.page.position(session.ref) == before + 1


@pytest.mark.parametrize("order", [("T-202", "T-302"), ("T-302", "T-202")])
async def test_the_cursor_goes_with_an_agent_that_changes_session(stage, order):
    changes = {"T-202": {"pid": None, "state": "stopped"}, "T-302": {"pid": 88, "state": "idle"}}
    async with stage.dashboard() as seat:
        await seat.go_to("T-202")
        for name in order:
            author, state = stage.authors[name], changes[name]["state"]
            stage.looks[author.id] |= changes[name]
            author.prompt("Once more")
            await seat.row(lambda row, wanted=(name, state): (row.ticket, row.state) == wanted)
        await seat.until(lambda: seat.board.selected.ticket == "T-302")


async def test_a_slow_first_answer_from_the_store_leaves_no_column_behind(bare_stage):
    stage = bare_stage
    author = stage.add("shop/T-1", "claude", "Totals", 4, authority="unknown", mirror="unreachable")
    stage.turn(author, "Fix them", "Done.")
    async with stage.dashboard() as seat:
        stage.health = {"store_answered": False}
        author.prompt("Once more")
        await seat.sees("TRUE COPY", "sqlite …")
        stage.health = {}
        stage.looks[author.id] |= {"authority": "both", "mirror": "synced"}
        author.prompt("And again")
        await seat.sees("STATE   MIRROR HARNESS")


async def test_next_goes_round_the_sessions_that_need_a_person(stage):
    async with stage.dashboard() as seat:
        visited = []
        for _ in range(4):
            await seat.press("]")
            visited.append(seat.board.selected.ticket)
        assert visited == ["T-102", "T-201", "T-202", "T-101"]


async def test_an_action_that_is_not_possible_says_why(stage):
    async with stage.dashboard() as seat:
        await seat.go_to("T-301")
        await seat.press("x")
        await seat.sees("Cannot stop: it is not running.")
        await seat.press("a")
        await seat.sees("Cannot attach")
        await seat.until(lambda: "Cannot stop" not in seat.text)
        assert not stage.done


async def test_stopping_waits_for_a_yes(stage):
    async with stage.dashboard() as seat:
        session = await seat.go_to("T-201")
        for answer in ("enter", "y"):
            assert not stage.done
            await seat.press("x")
            await seat.sees("Stop T-201", "Cancel")
            await seat.press(answer)
        await seat.is_told("It has stopped")
        assert stage.done == [("stop", session.id)]


async def test_marked_sessions_share_one_preview_which_skips_what_cannot_be_done(stage):
    async with stage.dashboard() as seat:
        await seat.go_to("T-201")
        await seat.press("space", "space", "L")
        await seat.sees("Schedule 1 of 2 sessions", "not at a rate or usage limit", "14:05")
        await seat.press("y")
        await seat.until(lambda: stage.done)
        assert stage.done == [("at reset", [stage.authors["T-202"].id])]
        assert not seat.board.list.marked


async def test_trust_is_granted_only_by_its_key_and_the_prompt_is_in_the_command(stage):
    stage.untrusted = True
    async with stage.dashboard() as seat:
        await seat.go_to("T-301")
        await seat.press("r")
        await seat.sees("Refused")
        await seat.press("y", "t")
        await seat.sees("Copy command")
        assert not stage.done
        await seat.press("shift+tab", *"-y $(x)")
        await seat.sees(" '-y", "$(x)'")
        await seat.press("enter")
        (request,) = await seat.until(lambda: stage.done)
        assert (request.action, request.trust, request.prompt) == ("resume", True, "-y $(x)")


async def test_read_only_disables_every_action_that_changes_something(stage):
    async with stage.dashboard(read_only=True) as seat:
        await seat.sees("read-only")
        assert "repair" not in seat.text
        for name, action in ACTIONS.items():
            if action.changes:
                await seat.press(action.keys)
                assert seat.app.screen is seat.board, name
        await seat.is_told("fleetui is read-only here")
        assert not stage.done


async def test_a_repair_is_seen_by_watching(stage):
    stage.looks[stage.authors["T-101"].id] |= {"pid": None, "state": "stopped"}
    async with stage.dashboard() as seat:
        await seat.press("p")
        await seat.sees("Repair T-101", "Cancel")
        await seat.press("y")
        await seat.until(lambda: seat.board.selected.mirror == "synced")
        assert seat.board.selected.ticket == "T-101"
        await seat.is_told("✓ Repair T-101", "It put back 1 turn, in 2 entries.")


async def test_a_rejoined_turn_loses_its_mark(bare_stage):
    async with bare_stage.deliver_late().dashboard((100, 40)) as seat:
        await seat.press("3")
        await seat.sees("┃ ❯ Not before Friday")
        await seat.press("p")
        await seat.sees("y Repair")
        await seat.press("y")
        await seat.is_told("Its turns are on one chain again.")
        await seat.until(lambda: "Not before Friday" in seat.text and "┃ ❯" not in seat.text)


async def test_keeping_both_sides_makes_one_conversation(stage):
    async with stage.dashboard() as seat:
        session = await seat.go_to("T-102")
        await seat.press("d")
        await seat.sees("b Keep both")
        await seat.press("b")
        await seat.is_told("✓ Settle T-102", "Both sides are one conversation now.")
        await seat.row(lambda row: row.ref == session.ref and row.mirror == "synced")
        assert len(seat.board.listing.sessions) == len(stage.authors)
    prompts = said(read(stage.context, session.id, "resume"))[::2]
    assert prompts == ["Cache the cart", "Use Redis", "Use an in-process LRU"]


async def test_restoring_a_diverged_session_gives_the_commands_reason_and_its_choice(stage):
    async with stage.dashboard((160, 40)) as seat:
        session = await seat.go_to("T-102")
        refusal = fleetui_json("mirror", "restore", session.id, "--dry-run", code=3)["reason"]
        assert "different branches" in refusal
        await seat.press("w")
        await seat.sees("Restore T-102", sentence(refusal), "s Keep store")
        await seat.press("s")
        await seat.is_told("✓ Restore T-102", "The other side is now the session")
    restored = Path(stage.authors["T-102"].path).read_text()
    assert "Use Redis" in restored and "LRU" not in restored


@pytest.mark.parametrize("by", ["key", "command"])
async def test_acknowledging_a_loss_also_silences_the_sessions_other_alerts(write, context, by):
    author = write("claude", sdk=True)
    first, _, third = claude_turns(author, "a", "b", "c")
    context.store.append(claude_key(author), first + third)
    fleetui_json("ls")  # Only a host that has seen the entries can call them lost.
    author.path.unlink()
    crash = {"started_at": 1, "opened": True, "exit_code": 1, "ending": "crashed"}
    crash["ended_at"] = time.time()
    run = Run(
        id="run", harness="claude", session=author.id, cwd="/", home=str(author.home), **crash
    )
    Runs(context.database).put(run.id, run)

    def alerts():
        return {(alert.kind, alert.hushed) for alert in seat.board.health.alerts}

    async with dashboard(context) as seat:
        await seat.until(lambda: alerts() == {("lost", None), ("crashed", None)})
        if by == "key":
            await seat.press("A")
            await seat.sees("cannot be got back", "has crashed", "y Acknowledge")
            await seat.press("y")
        else:
            assert fleetui_json("ack", author.id)["losses"]
        await seat.row(lambda row: row.acknowledged)
        await seat.until(lambda: alerts() == {("crashed", "acknowledged")})


async def test_an_unmirrored_session_is_repaired_if_named_and_passed_over_in_bulk(stage):
    async with stage.dashboard() as seat:
        await seat.go_to("T-301")
        await seat.press("p")
        await seat.sees("Repair T-301", "y Repair")
        await seat.press("escape", "space", "space", "p")
        await seat.sees("Repair 0 of 2 sessions", "it is not mirrored")


async def test_a_search_that_fails_is_logged_without_its_words(stage):
    Path(stage.context.path("cache", f"text-{FORMAT}.db")).mkdir(parents=True)

    def logged():
        return "\n".join(log.last_lines(stage.context.settings.state_dir, 50))

    async with stage.dashboard() as seat:
        await seat.press("/", *"quokka")
        await seat.until(lambda: "searching: " in logged())
        assert "quokka" not in logged()


async def test_a_limited_session_says_that_it_is_scheduled_until_its_run_changes(stage):
    async with stage.dashboard() as seat:
        session = await seat.go_to("T-202")

        def report(kind, detail):
            about = {"harness": session.harness, "id": session.id, "host": session.host}
            event = Event(time=0, kind=kind, detail=detail, **about)
            stage.updates.put(Update(health=seat.board.health, events=[event]))

        report("run.scheduled", "to be continued")
        await seat.sees("until 14:05.  to be continued")
        report("run.skipped", "it had already gone on")
        await seat.until(lambda: "to be continued" not in seat.text)


async def test_the_key_that_a_notice_names_works_among_the_notices(stage):
    stage.looks[stage.authors["T-301"].id] |= {"crashed": True, "cut_off": True}
    async with stage.dashboard() as seat:
        await seat.press("B")
        await seat.sees("U Recover")
        await seat.press("U")
        await seat.is_told("No run on this host")


async def test_a_filter_narrows_the_list_and_a_bad_one_says_what_there_is(stage):
    async with stage.dashboard() as seat:
        await seat.press("/", *"repo:api")
        await seat.sees("2 of 6")
        await seat.press(*" state:zzz")
        await seat.sees("there is no state:zzz; choose from")
        await seat.press("escape")
        await seat.until(lambda: seat.board.listing.shown_count == 6)
        assert seat.app.focused is seat.board.list


async def test_search_finds_part_of_a_korean_word_and_follows_new_turns(stage):
    async with stage.dashboard() as seat:
        await seat.press("/", *"배송비")
        await seat.sees("0 of 6", "No session matches")
        stage.authors["T-302"].turn("무료배송비용을 고쳐")
        await seat.sees("1 of 6", "› 무료배송비용을")
        assert seat.board.selected.ticket == "T-302"


async def test_a_search_says_when_it_lists_only_the_best(stage, monkeypatch):
    monkeypatch.setattr("fleetui.tui.filter_bar.MOST_HITS", 2)
    async with stage.dashboard() as seat:
        await seat.press("/", *"quokka")
        await seat.sees("the best 2 of 6")
        await seat.press(*" harness:grok")
        await seat.until(lambda: "1 of 6" in seat.text and "the best" not in seat.text)


async def test_a_title_that_has_the_words_is_not_pushed_out_by_a_snippet(stage):
    stage.authors["T-302"].turn("Is the nav bar in the bundle?")
    async with stage.dashboard() as seat:
        await seat.press("/", *"nav bar")
        await seat.sees("2 of 6", "› ")
        assert [ref.id for ref in seat.board.listing.matches] == [stage.authors["T-302"].id]


async def test_choosing_a_new_worktree_asks_for_its_ticket(stage):
    async with stage.dashboard() as seat:
        await seat.press("n", "enter")
        await seat.sees("New worktree")
        assert "worktree is named" not in seat.text
        await seat.press("w")
        await seat.sees("worktree is named", "Base")
        await seat.press(*"T-9")
        await seat.until(lambda: seat.app.screen.request.ticket == "T-9")
        await seat.press("enter")
        (request,) = await seat.until(lambda: stage.done)
        assert (request.worktree, request.ticket) == (True, "T-9")


async def test_the_form_takes_a_profile_and_a_prompt_of_several_lines(stage):
    stage.profiles = ["gateway", "opus"]
    async with stage.dashboard() as seat:
        await seat.press("n", "enter")
        await seat.sees("none; or type one of gateway, opus")
        await seat.press("shift+tab", "shift+tab", "g", "right", "tab")
        seat.app.post_message(Paste("first line\rsecond line"))
        await seat.sees("first line", "second line")
        await seat.press("ctrl+j", *"why", "enter")
        (request,) = await seat.until(lambda: stage.done)
        assert (request.profile, request.prompt) == ("gateway", "first line\nsecond line\nwhy")


async def test_the_mouse_picks_a_row_a_mark_and_a_pane(stage):
    async with stage.dashboard() as seat:
        await seat.click("Add rate limiter")
        await seat.until(lambda: seat.board.selected.ticket == "T-201")
        await seat.click("Cache the cart", column=0)
        await seat.sees("1 marked", "Yes, proceed")
        await seat.click("Usage")
        await seat.sees("cache read")


async def test_a_double_click_opens_a_rows_pane(stage):
    async with stage.dashboard() as seat:
        assert not seat.board.has_class("zoomed")
        await seat.click("Add rate limiter", times=2)
        await seat.until(lambda: seat.board.has_class("zoomed"))
        assert seat.board.selected.ticket == "T-201"


async def test_the_usage_pane_has_the_pull_request_that_claude_code_recorded(write, context):
    author, url = write("claude").turn("Open one"), "https://example.com/a/shop/pull/7"
    link = {"prNumber": 7, "prUrl": url, "prRepository": "a/shop"}
    append(author.path, {"type": "pr-link", "sessionId": author.id, **link})
    assert fleetui_json("show", author.id)["pull_request"] == url
    async with dashboard(context, size=(160, 50)) as seat:
        await seat.sees("Open one")
        await seat.press("4")
        await seat.sees(url)


async def test_the_palette_runs_an_action_by_name(stage):
    async with stage.dashboard() as seat:
        await seat.press(":", *"copy com", "enter")
        wanted = f"fleetui resume {seat.board.selected.id} --harness claude"
        await seat.until(lambda: seat.app.clipboard == wanted)


async def test_a_first_read_shows_its_progress(stage):
    async with stage.dashboard() as seat:
        stage.health = {"progress": (500, 2_000)}
        stage.authors["T-302"].turn("Once more")
        await seat.sees("Reading sessions ━━━━━━━─", "500 of 2,000")


async def test_an_alert_rings_the_bell_once_for_the_lot(stage, monkeypatch):
    async with stage.dashboard() as seat:
        rung = []
        monkeypatch.setattr(seat.app, "bell", lambda: rung.append(True))
        alerts = [Alert(key=key, kind="waiting", summary="It is waiting") for key in "ab"]
        stage.updates.put(Update(health=seat.board.health, raised=alerts))
        assert await seat.until(lambda: rung) == [True]


@pytest.mark.parametrize("size", [(80, 24), (260, 50)])
async def test_a_sessions_text_is_never_markup_or_an_escape(bare_stage, size):
    fields = ("ticket", "branch", "model", "state_detail", "cwd", "repo", "worktree", "host")
    look = dict.fromkeys(fields[:-1], HOSTILE) | {"problems": (HOSTILE,), "pid": 5}
    author = bare_stage.add("shop/T-1", "claude", HOSTILE, 60, **look)
    bare_stage.turn(author, HOSTILE, HOSTILE, stored=False)
    bare_stage.turn(author, "more", "more")
    bare_stage.health = {"notices": (HOSTILE,)}
    async with bare_stage.dashboard(size) as seat:
        for keys, sign in (
            ("1", "─A resume would forget"),
            ("3", "more"),
            ("4", "cache read"),
            ("r", "Copy command"),
            ("x", "Cancel"),
            ("B", "Notices"),
            ("/evil", "1 of 1"),
        ):
            await seat.press(*keys)
            await seat.sees(sign, "[/][bold]x")
            assert seat.text.replace("\n", "").isprintable()
            await seat.press("escape")


@pytest.mark.parametrize("size", [(20, 5), (50, 12), (400, 100)])
async def test_any_size_of_terminal_will_do(stage, size):
    async with stage.dashboard() as seat:
        await seat.pilot.resize_terminal(*size)
        await seat.press(*"2345G1?", "escape", "r", "escape")
        await seat.pilot.resize_terminal(80, 24)
        await seat.sees("Upgrade", "Fix checkout")


async def test_a_narrow_terminal_gives_the_copies_its_whole_width(stage):
    async with stage.dashboard((70, 24)) as seat:
        await seat.sees("Round half up", "4 Usage  5 Events")


async def test_a_session_whose_folder_is_gone_shows_its_conversation(stage):
    stage.looks[stage.authors["T-301"].id]["problems"] = ("Its folder no longer exists.",)
    async with stage.dashboard() as seat:
        await seat.go_to("T-301")
        await seat.sees("~ Its folder no longer exists.", "quokka")


@pytest.mark.parametrize("seed", range(2))
async def test_no_flurry_of_keys_breaks_it(stage, seed):
    random = Random(seed)
    unbound = {"attach": "", "quit": "", "commands": ""}  # Those would leave the dashboard.
    keys = [key for name in ACTIONS if name not in unbound for key in ACTIONS[name].keys.split()]
    keys += ["enter", "escape", "y", "tab", "l"] * 5
    async with stage.dashboard(keys=unbound) as seat:
        for _ in range(60):
            seat.type_ahead(*random.choices(keys, k=3), *random.choices(keys) * 2)
            await seat.press(random.choice(keys))

        def is_back_on_the_list():
            seat.type_ahead("escape")
            return seat.app.focused is seat.board.list and not seat.board.filter_bar

        await seat.until(is_back_on_the_list)
        await seat.sees("TRUE COPY")


async def test_an_open_transcript_has_keys_of_its_own_which_can_be_rebound(stage):
    async with stage.dashboard(keys={"view": "r", "find": "f"}) as seat:
        await seat.press(":", *"view", "enter")
        await seat.sees("what a resume would show", "r view", "f find")
        await seat.press("r")
        await seat.sees("raw entries")
        await seat.press("r", "f", *"qx discount", "ctrl+u", *"discount", "enter")
        await seat.sees("n earlier")
        await seat.press("escape", "r")
        await seat.sees("y Resume")


async def test_a_rebound_key_is_in_force_and_on_screen(stage):
    async with stage.dashboard(keys={"stop": "ctrl+k p", "repair": ","}) as seat:
        await seat.sees(", repair")
        await seat.press("p")
        await seat.sees("Stop T-101", "Cancel")
        await seat.press("escape", ",")
        await seat.sees("Repair T-101", "Cancel")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"resum": "e"}, "did you mean `resume`"),
        ({"resume": "control-e"}, "'control-e' is not a key"),
        ({"resume": "e", "fork": "e"}, "also given to `resume`"),
    ],
)
def test_bad_keys_are_named_with_the_fix(keys, said):
    with pytest.raises(UsageError, match=said):
        Keymap(keys)


def test_no_two_actions_share_a_default_key():
    on_board = [action for name, action in ACTIONS.items() if name not in IN_TRANSCRIPT]
    keys = [key for action in on_board for key in action.keys.split()]
    assert len(keys) == len(set(keys)) == len(Keymap({}).on_board)


def test_the_manual_has_every_action_with_its_keys():
    manual = (Path(__file__).parents[2] / "docs" / "screen.md").read_text()
    for name, action in ACTIONS.items():
        keys = " ".join(f"`{key}`" for key in action.keys.split())
        assert f"| {keys} | `{name}` | {action.summary}{' ●' * action.many} |" in manual
