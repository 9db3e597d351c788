from tests.support.reading import read, said, transcripts_of


def test_what_the_real_cli_wrote_is_read_as_the_model_saw_it(lab, harness, context):
    repo = lab.repo()
    first = lab.turn(harness, repo, "look TOOL")
    lab.turn(harness, repo, "delegate SUBAGENT", resume=first)
    fork = lab.turn(harness, repo, "go on", resume=first, fork=True)

    messages = read(context, first)
    call = next(one for one in messages if one.kind == "call")
    assert any(one.kind == "result" and one.call == call.call for one in messages)
    assert said(messages)[:2] == ["look TOOL", "echo: look TOOL"]
    (started,) = [one for one in messages if one.kind == "subagent"]
    with transcripts_of(context, first).open(context, subagent=started.subagent) as nested:
        assert said(nested.messages())
    prompts = [one.text for one in read(context, fork, "resume") if one.kind == "prompt"]
    assert prompts == ["look TOOL", "delegate SUBAGENT", "go on"]


def test_the_real_cli_resumes_an_authored_session(lab, harness, write, context):
    repo = lab.repo()
    author = write(harness, cwd=repo, bookkeeping=True)
    author.prompt("first")
    author.result(author.call("run", "true"), "fine")
    author.reply("Done.")

    lab.turn(harness, repo, "second", resume=author.id)
    assert lab.shown("second").prompts == ["first", "second"]
    assert said(read(context, author.id, "resume")) == ["first", "Done.", "second", "echo: second"]
