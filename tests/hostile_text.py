"""Text that a terminal, a CI runner or a shell would obey, and the test that none is left."""

HOSTILE = "x\x1b[2J\x9b1A\r\n::error::forged\n$(touch ran)'\u202e"


def assert_inert(done, style):
    shown = done.stdout + done.stderr
    assert done.returncode == 1 and "forged" in shown
    assert shown.replace("\n", "").isprintable()
    commands = [line for line in shown.split("\n") if line.lstrip().startswith("::")]
    assert all("title=" in line.split("::")[1] for line in commands)
    assert bool(commands) == (style == "github")
