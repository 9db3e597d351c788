"""The few S3 requests that a store needs, with paging, timeouts and error handling."""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from threading import Lock
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from fleetui.stores.address import host_name, take_options
from fleetui.stores.backend import Conflict, StoreError, StoreRefusesWrites, StreamUnreadable
from fleetui.stores.refusals import S3_CODES
from fleetui.stores.store import READERS, TIMEOUT
from fleetui.worker import Backoff

if not find_spec("boto3"):  # It is slow to import, so that waits for the first request.
    raise ModuleNotFoundError(name="boto3")

T = TypeVar("T")

_RACES = ("NoSuchKey", "404", "PreconditionFailed", "ConditionalRequestConflict")
_THROTTLED = ("SlowDown", "503", "429", "TooManyRequests", "RequestLimitExceeded", "Throttling")
_THROTTLED_TRIES = 3
_DELETES_AT_ONCE = 1_000
_READ_PRICE = 0.08
"""As a share of that of a listing or a write."""


class S3Object(NamedTuple):
    """An object as a listing describes it."""

    name: str
    """Under the URL's prefix."""
    etag: str
    size: int = 0
    arrived: str = ""
    """When the server took it, in ISO 8601."""


class Bucket:
    """The objects under one prefix of a bucket. It connects at the first request."""

    def __init__(self, url: str) -> None:
        rest, self._options = take_options(url, "endpoint", "region", "profile")
        self._url = urlsplit(rest)
        self._name = self._url.netloc.rpartition("@")[2]
        if self._url.query or not self._name or ":" in self._name:
            raise ValueError("use s3://bucket/prefix, with any of ?endpoint= &region= &profile=")
        self._prefix = f"{unquote(self._url.path).strip('/')}/".lstrip("/")
        variables = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        self._endpoint = self._options.get("endpoint") or variables
        self.is_named = bool(self._url.path)
        """The URL names a prefix or, with a bare slash, says that there is none."""
        self.location = self.path = f"s3://{self._name}/{self._prefix}"
        if self._endpoint:
            endpoint = urlsplit(self._endpoint)
            if endpoint.scheme not in ("http", "https") or not endpoint.hostname:
                raise ValueError("the endpoint is a URL such as https://s3.example.com")
            self.location += f"?endpoint={host_name(endpoint.hostname)}:{endpoint.port or ''}"
        self._lock = Lock()
        self._client: Any = None
        self._backoff = Backoff(0.2, TIMEOUT)
        self._quiet_until = 0.0
        self.sent = 0.0

    def list_page(
        self, folder: str, *, deep: bool = True, after: str = "", token: str = ""
    ) -> tuple[Sequence[S3Object], str]:
        """One request's objects, and the token for the next, if there is more."""
        request = {"Prefix": self._prefix + folder}
        if not deep:
            request["Delimiter"] = "/"
        if after:
            request["StartAfter"] = self._prefix + after
        page = self._listing(request, token)
        objects = [
            S3Object(name, found["ETag"].strip('"'), found["Size"], found["LastModified"])
            for found in page.get("Contents", ())
            # Some servers ignore the delimiter or where to start.
            if (name := found["Key"].removeprefix(self._prefix)) > after
            and (deep or "/" not in name[len(folder) :])
        ]
        return objects, page["NextContinuationToken"] if page["IsTruncated"] else ""

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[S3Object]:
        token = ""
        while True:
            objects, token = self.list_page(folder, deep=deep, after=after, token=token)
            yield from objects
            if not token:
                return

    def folders(self, folder: str) -> Iterator[str]:
        """The names of the folders that are directly in one."""
        request, token = {"Prefix": self._prefix + folder, "Delimiter": "/"}, ""
        while True:
            page = self._listing(request, token)
            for found in page.get("CommonPrefixes", ()):
                yield found["Prefix"].removeprefix(request["Prefix"]).rstrip("/")
            if not page["IsTruncated"]:
                return
            token = page["NextContinuationToken"]

    def _listing(self, request: dict[str, str], token: str) -> Any:
        request = request | ({"ContinuationToken": token} if token else {})
        page = self._request(lambda client: client.list_objects_v2(Bucket=self._name, **request))
        if "IsTruncated" not in page:  # Any web server's 200 would read as an empty bucket.
            raise StoreError("the endpoint does not answer as S3 does")
        return page

    def get(self, listed: S3Object) -> bytes:
        """Raises `Conflict` if it is no longer as it was listed."""
        request = self._at(listed.name) | {"IfMatch": f'"{listed.etag}"'}
        return self._request(lambda client: bytes(client.get_object(**request)["Body"].read()))

    def metadata(self, name: str) -> dict[str, str]:
        found = self._request(lambda client: client.head_object(**self._at(name))["Metadata"])
        return {field.lower(): value for field, value in found.items()}

    def put(self, name: str, body: bytes, metadata: dict[str, str], etag: str = "") -> S3Object:
        """With `etag`, raises `Conflict` unless that is what it overwrites."""
        request = self._at(name) | ({"IfMatch": f'"{etag}"'} if etag else {})
        request["ContentType"] = "application/x-ndjson"
        written = self._request(
            lambda client: client.put_object(**request, Body=body, Metadata=metadata)["ETag"]
        )
        return S3Object(name, written.strip('"'), len(body))

    def _delete_some(self, objects: Sequence[S3Object]) -> Any:
        request = {
            "Objects": [{"Key": self._prefix + part.name} for part in objects],
            "Quiet": True,
        }
        reply = self._request(
            lambda client: client.delete_objects(Bucket=self._name, Delete=request)
        )
        return reply.get("Errors")

    def delete(self, objects: Sequence[S3Object]) -> None:
        for start in range(0, len(objects), _DELETES_AT_ONCE):
            failed = self._delete_some(objects[start : start + _DELETES_AT_ONCE])
            if failed:  # The request as a whole still answers 200.
                name, code = failed[0]["Key"], failed[0]["Code"]
                kind = StoreRefusesWrites if code in S3_CODES else StoreError
                raise kind(f"could not delete {name}: {code}")

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
                self._client = None

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + name}

    def _request(self, send: Callable[[Any], T], tries: int = _THROTTLED_TRIES) -> T:
        """When the server asks for less, every thread pauses, and for longer each time."""
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        if (pause := self._quiet_until - time.monotonic()) > 0:
            time.sleep(pause)
        try:
            with self._lock:
                client = self._client = self._client or self._connect()
            reply = send(client)
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code in _THROTTLED:
                pause = self._backoff.grow() * random.uniform(0.5, 1)
                self._quiet_until = time.monotonic() + pause
                if tries > 1:
                    return self._request(send, tries - 1)
                raise StoreError(f"S3 is throttling requests ({code})") from error
            if code == "InvalidObjectState":
                raise StreamUnreadable(
                    "a part of this session is archived; restore it in S3"
                ) from error
            raise (Conflict if code in _RACES else StoreError)(str(error)) from error
        except (BotoCoreError, HTTPError, OSError, ValueError) as error:
            raise StoreError(str(error)) from error
        except KeyError as error:
            raise StoreError(f"the endpoint does not answer as S3 does: no {error}") from error
        self._backoff.reset()
        return reply

    def _count(self, event_name: str, **request: object) -> None:
        self.sent += _READ_PRICE if event_name.endswith((".GetObject", ".HeadObject")) else 1

    def _connect(self) -> Any:
        import boto3
        import botocore.session
        from botocore.config import Config

        core = botocore.session.Session(profile=self._options.get("profile"))
        # No time is ever used, and parsing them is most of what a listing costs.
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        core.register("before-send.s3", self._count)
        config = Config(
            connect_timeout=TIMEOUT / 2,
            read_timeout=TIMEOUT,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=4 * READERS,
            # Many servers that speak S3 refuse the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.Session(botocore_session=core).client(
            "s3",
            endpoint_url=self._endpoint,
            region_name=self._options.get("region"),
            aws_access_key_id=unquote(self._url.username or "") or None,
            aws_secret_access_key=unquote(self._url.password or "") or None,
            config=config,
        )
