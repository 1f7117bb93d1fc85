"""Models on the Hugging Face hub: the local cache first, then metadata and byte ranges."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from huggingface_hub import constants

from vllm_preflight import progress
from vllm_preflight.errors import InputError
from vllm_preflight.model.locate import Address, has_weights, no_folder
from vllm_preflight.model.model import Absence
from vllm_preflight.model.store import FolderStore, Opened, Store

TIMEOUT = 20
FIRST_RANGE = 128 << 10
PAUSES = (0.25, 0.5, 1.0)
LONGEST_PAUSE = 10
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class Refused(Exception):
    def __init__(self, absence: Absence) -> None:
        self.absence = absence


class Hiccup(Exception):
    """A failure that a second try may not meet."""

    def __init__(self, what: str, retry_after: str = "") -> None:
        self.what = what
        self.pause = min(int(retry_after), LONGEST_PAUSE) if retry_after.isdecimal() else 0


def find(address: Address, offline: bool) -> Store | Absence:
    offline = (
        offline or os.environ.get("HF_HUB_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES
    )
    cache = FolderStore(*snapshots(address))
    if cache.folders and offline:
        return cache
    if has_weights(cache):
        return CachedStore(cache, Hub(address))
    if offline:
        return Absence(
            "missing",
            f"{address.name} is neither a folder nor in the hub cache, and HF_HUB_OFFLINE is set.",
            f"Run `hf download {address.name}` where there is a network, "
            "or point HF_HOME at the cache.",
        )
    try:
        return RemoteStore(Hub(address), cache)
    except Refused as refusal:
        return refusal.absence
    except InputError:
        if os.path.isdir(os.path.dirname(address.name)):
            return no_folder(address.name)
        raise


def snapshots(address: Address) -> Iterator[str]:
    """vLLM keeps weights under `--download-dir`, and everything else in the usual cache."""
    env = os.environ
    home = env.get("HF_HOME") and os.path.join(os.path.expanduser(env["HF_HOME"]), "hub")
    usual = (
        env.get("HF_HUB_CACHE")
        or env.get("HUGGINGFACE_HUB_CACHE")
        or home
        or constants.HF_HUB_CACHE
    )
    for root in filter(None, (address.download_dir, usual)):
        repo = os.path.join(os.path.expanduser(root), "models--" + address.name.replace("/", "--"))
        commit = address.revision or "main"
        with (
            contextlib.suppress(OSError, ValueError),
            open(os.path.join(repo, "refs", commit), encoding="ascii") as ref,
        ):
            commit = ref.read().strip()
        if os.access(snapshot := os.path.join(repo, "snapshots", commit), os.R_OK):
            yield snapshot


class Hub:
    """The hub's HTTP API, through huggingface-hub's session, so its proxies and login apply."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")

    @cached_property
    def listing(self) -> tuple[str, dict[str, int | None]]:
        """The commit, and each file with its size."""
        from urllib.parse import quote

        revision = self.address.revision
        path = f"/revision/{quote(revision, safe='')}" if revision else ""
        with progress.step("Asking the hub"):
            body, _ = self.get(f"{self.endpoint}/api/models/{self.address.name}{path}?blobs=true")
        try:
            answer = json.loads(body)
            files = {file["rfilename"]: file.get("size") for file in answer["siblings"]}
            return answer.get("sha") or revision or "main", files
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self.fault("its answer is not a list of files") from None

    def read(self, name: str, start: int, size: int) -> tuple[bytes, int]:
        """Some bytes of a file, and the size of the whole."""
        from huggingface_hub import hf_hub_url

        commit, files = self.listing
        if files[name] == 0:
            return b"", 0
        url = hf_hub_url(self.address.name, name, revision=commit, endpoint=self.endpoint)
        data, total = self.get(url, start, size)
        return data, total or files[name] or len(data)

    def get(self, url: str, start: int = 0, size: int | None = None) -> tuple[bytes, int | None]:
        pauses, last_try = list(PAUSES), time.monotonic() + TIMEOUT * 1.5
        while True:
            try:
                return self.get_once(url, start, size)
            except Hiccup as hiccup:
                if not pauses or time.monotonic() > last_try:
                    raise self.fault(hiccup.what) from None
                time.sleep(max(pauses.pop(0), hiccup.pause))

    def get_once(self, url: str, start: int, size: int | None) -> tuple[bytes, int | None]:
        from huggingface_hub.utils import build_hf_headers

        try:
            headers = build_hf_headers(token=self.address.token, library_name="vllm-preflight")
            if size is not None:
                headers |= {
                    "Range": f"bytes={start}-{start + size - 1}",
                    "Accept-Encoding": "identity",
                }
            with streamed(url, headers) as (response, chunks):
                if response.status_code >= 400:
                    raise self.refusal(response)
                # A mirror may ignore the range: then read up to its end, and no further.
                skip = 0 if response.status_code == 206 else start
                data = bytearray()
                for chunk in chunks:
                    data += chunk
                    if size is not None and len(data) >= skip + size:
                        break
                total = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
                return bytes(data[skip:][:size]), int(total[1]) if total else None
        except (Refused, Hiccup, InputError):
            raise
        except Exception as error:  # the session is from requests or httpx, by hub version
            raise Hiccup(type(error).__name__) from None

    def refusal(self, response: Any) -> Exception:
        name, code = self.address.name, response.headers.get("X-Error-Code")
        if code == "GatedRepo":
            fix = (
                f"Accept its terms at {self.endpoint}/{name}, "
                "and set HF_TOKEN to that account's token."
            )
            return Refused(
                Absence("missing", f"{name} is gated, and this machine has no access.", fix)
            )
        if code == "RevisionNotFound":
            message = f"{name} has no revision {self.address.revision or 'main'}."
            return Refused(
                Absence("missing", message, "Give --revision a branch, tag or commit of that repo.")
            )
        if code == "RepoNotFound" or response.status_code in (401, 404):
            message = (
                f"{name} is neither a folder here nor a repo on the hub that this machine may see."
            )
            return Refused(
                Absence("missing", message, "Check the spelling. For a private repo, set HF_TOKEN.")
            )
        if response.status_code in PASSING_STATUSES:
            return Hiccup(f"HTTP {response.status_code}", response.headers.get("Retry-After", ""))
        return self.fault(f"HTTP {response.status_code}")

    def fault(self, what: str) -> InputError:
        return InputError(
            f"{self.address.name} is not a folder here, and the hub at {self.endpoint} could not "
            "be "
            f"read ({what}). Check the network and HF_ENDPOINT, or give a local folder."
        )


@contextlib.contextmanager
def streamed(url: str, headers: dict[str, str]) -> Iterator[tuple[Any, Iterator[bytes]]]:
    from huggingface_hub.utils import get_session

    session: Any = get_session()
    if callable(session.stream):
        with session.stream(
            "GET", url, headers=headers, timeout=TIMEOUT, follow_redirects=True
        ) as response:
            yield response, response.iter_bytes(FIRST_RANGE)
    else:
        with session.get(url, headers=headers, timeout=TIMEOUT, stream=True) as response:
            yield response, response.iter_content(FIRST_RANGE)


class CachedStore(FolderStore):
    """A cached model. The hub is asked only before a file is declared missing."""

    def __init__(self, cache: FolderStore, hub: Hub) -> None:
        super().__init__(*cache.folders)
        self._hub = hub

    @cached_property
    def _published(self) -> frozenset[str]:
        try:
            return frozenset(self._hub.listing[1])
        except (Refused, InputError):
            return frozenset()  # vLLM too would be left with the cache

    def lacks(self, name: str) -> bool:
        return not self.has(name) and name not in self._published


class RemoteFile:
    def __init__(self, hub: Hub, name: str) -> None:
        self._hub, self._name, self._position = hub, name, 0
        self._start, self.size = hub.read(name, 0, FIRST_RANGE)

    def read(self, size: int, /) -> bytes:
        start, self._position = self._position, min(self._position + size, self.size)
        held = self._start[start : self._position]
        missing = self._position - start - len(held)
        return held + (
            self._hub.read(self._name, start + len(held), missing)[0] if missing else b""
        )

    def seek(self, position: int, /) -> int:
        self._position = position
        return position


class RemoteStore:
    def __init__(self, hub: Hub, cache: FolderStore) -> None:
        commit, self._files = hub.listing
        self._hub = hub
        self._cache = FolderStore(*(f for f in cache.folders if os.path.basename(f) == commit))
        self.names = frozenset(name.split("/")[0] for name in self._files)
        # The list of a gated repo is public; only a file shows whether we may read it.
        self._opened = {
            name: RemoteFile(hub, name)
            for name in ["config.json"]
            if name in self._files and not self._cache.has(name)
        }

    def has(self, name: str) -> bool:
        return name in self._files or name in self.names

    def lacks(self, name: str) -> bool:
        return not self.has(name)

    def local_path(self, name: str) -> str | None:
        return self._cache.local_path(name)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Opened]:
        if self._cache.has(name):
            with self._cache.open(name) as opened:
                yield opened
            return
        if name not in self._files:
            raise IsADirectoryError("it is a folder")
        try:
            # In the threads that fetch many headers, this shows nothing: they are counted.
            with progress.step("Fetching from the hub"):
                file = self._opened.pop(name, None) or RemoteFile(self._hub, name)
            yield Opened(file, file.size)
        except Refused as refusal:
            raise OSError(refusal.absence.message) from None
