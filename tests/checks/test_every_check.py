"""What every built-in check must have."""

import ast
import importlib
from pathlib import Path

import pytest

from tests.checks import launches
from tests.support import ROOT
from tools import reference
from vllm_preflight.discovery import installed_rules
from vllm_preflight.rehearsal.reconcile import STAGE_OF
from vllm_preflight.rules import AREAS

# These fire only for a server's command line, so their tests run the command.
THROUGH_THE_COMMAND = {"flags.model-option", "host.offline-download"}
# These are tested with a rehearsal, in test_rehearsal.py.
REHEARSED = {"rehearsal.start-up", "rehearsal.unfilled", "rehearsal.weights"}


def test_each_has_a_failing_launch_and_a_healthy_neighbour():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"tests.checks.{path.stem}")
    assert {
        rule.id for rule in installed_rules()
    } == launches.TESTED | THROUGH_THE_COMMAND | REHEARSED


@pytest.mark.parametrize("rule", installed_rules(), ids=lambda rule: rule.id)
def test_each_has_a_whole_page(rule):
    assert rule.area in AREAS
    assert "\n\nPredicts: " in rule.page
    assert "\n\nFix: " in rule.page


def test_the_rehearsal_names_only_checks_that_exist():
    assert set(STAGE_OF) <= {rule.id for rule in installed_rules()}


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run `make docs`"


def imports(kind):
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("checks/**/*.py")]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


def test_they_import_only_the_interface_that_a_third_party_has():
    homes = {node.module for node in imports(ast.ImportFrom)}
    assert {home for home in homes if home.split(".")[0] == "vllm_preflight"} == {
        "vllm_preflight.plugin"
    }


def test_a_module_that_holds_checks_is_imported_by_no_other():
    holders = {rule.function.__module__ for rule in installed_rules()}
    imported = {alias.name for node in imports(ast.Import) for alias in node.names}
    for node in imports(ast.ImportFrom):
        assert not node.level, "a relative import would hide from this test"
        imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    assert "vllm_preflight_checks.files" in holders
    assert not holders & imported
