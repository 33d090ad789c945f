"""The time that leases, stalls and retries go by, so that tests can turn it and need not wait."""

import time

now = time.monotonic
sleep = time.sleep
