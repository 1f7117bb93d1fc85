"""Say what will stop a vLLM launch, why, and how to fix it, before vLLM starts."""

from vllm_preflight.api import check
from vllm_preflight.errors import InputError
from vllm_preflight.report import Finding, PreflightError, Report
from vllm_preflight.target.target import Target

__version__ = "0.1.0"
__all__ = ["Finding", "InputError", "PreflightError", "Report", "Target", "check"]
