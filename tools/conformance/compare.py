"""A recorded verdict against what the rules say today."""

from tools.conformance.cases import Case
from vllm_preflight import Target, check

GPU = {"vendor": "nvidia", "name": "NVIDIA H100 80GB HBM3", "capability": "9.0"}


def target_with(packages: dict[str, str]) -> Target:
    return Target.from_dict({"format": 1, "packages": packages, "devices": [GPU] * 8})


def disagreement(record: Case, folder: str) -> str | None:
    report = check(folder, record["flags"], target=target_with(record["packages"]))
    errors = [finding.check for finding in report.findings if finding.severity == "error"]
    if record["verdict"] == "starts":
        return f"false error: {', '.join(errors)}" if errors else None
    return None if errors else f"missed: {record['error']}"
