"""What every command's flags have in common."""


def test_a_command_with_no_store_takes_the_flag_and_says_so(verbatim, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text('{"type": "integer"}')
    done = verbatim("grammar", "check", schema, "--store", tmp_path / "unused").ok()
    assert "--store is ignored" in done.stderr
    assert not (tmp_path / "unused").exists()


def test_any_other_flag_that_a_command_lacks_is_refused(verbatim):
    verbatim("replay", "--all", "--arithmetic", "hopper-1").fails(2, "--arithmetic", "--help")
