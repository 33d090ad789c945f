"""An S3 proxy on loopback that answers as slowly as distant storage does."""

import re
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from support.proxy import Proxy, Reply


class SlowProxy(Proxy):
    """A connection carries one request at a time, so delaying each by its size limits its rate."""

    def __init__(self, s3_environment, latency, bytes_per_second):
        super().__init__(s3_environment)
        self._latency, self._rate, self._held = latency, bytes_per_second, {}
        self.intercept = self._slowly

    def hold(self, bucket, key, data):
        """Ranges of this object come from memory: moto would load all of it for each one."""
        version = bucket.client.put_object(Bucket=bucket.name, Key=key, Body=data)["ETag"]
        self._held[f"/{bucket.name}/{key}"] = data, version

    def _range_held(self, request):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if not (wanted and request.target in self._held):
            return None
        data, version = self._held[request.target]
        body = memoryview(data)[(first := int(wanted[1])) : int(wanted[2]) + 1]
        extent = f"bytes {first}-{first + len(body) - 1}/{len(data)}"
        return Reply(206, body, {"ETag": version, "Content-Range": extent})

    def _slowly(self, request):
        """The server's own time counts towards the delay."""
        reply = self._range_held(request) or self.forward(request)
        due = request.arrived + self._latency + (len(request.body) + len(reply.body)) / self._rate
        request.body = b""  # the proxy keeps its requests
        time.sleep(max(0, due - time.monotonic()))
        return reply
