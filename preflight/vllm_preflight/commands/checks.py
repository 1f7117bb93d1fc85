import click

from vllm_preflight import discovery
from vllm_preflight.commands.output import emit
from vllm_preflight.errors import InputError
from vllm_preflight.render import manual


@click.command()
@click.argument("name", metavar="[ID|AREA]", required=False)
def command(name: str | None) -> int:
    """List the checks, or show one's page."""
    wanted = discovery.matching(name, "checks") if name else None
    rules = [rule for rule in discovery.installed_rules() if wanted is None or rule.id in wanted]
    if not rules:
        raise InputError(f"the area {name} has no checks")
    emit(f"{name}\n\n{manual.page(rules[0])}" if rules[0].id == name else manual.listing(rules))
    return 0
