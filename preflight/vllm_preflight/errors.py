class InputError(Exception):
    """There is no report: the tool was misused, or could not read its own input."""


class Unknown(Exception):
    """A fact cannot be had. The check that needs it is listed as skipped, with this reason."""


class Irrelevant(Exception):
    """A fact plays no part in this launch, so the check that needs it does not apply."""
