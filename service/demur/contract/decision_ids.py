"""Ids that any replica can check before the decision is stored, and that sort by time.

In hexadecimal: 14 digits of microseconds, 10 random, and 8 of a checksum over those and the
service's name. The checksum catches mistakes, and is no secret. A plain answer's is inverted, so
that a referral or an audit that the log lacks is known for what it was.
"""

import os
import random
import time
from datetime import UTC, datetime
from hashlib import blake2b
from zlib import crc32

# uuid4 asks the kernel each time. A forked process must not repeat its parent's draws.
draws = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=draws.seed)


def new_id(service: str, *, is_plain: bool = False) -> str:
    start = f"{time.time_ns() // 1000 << 40 | draws.getrandbits(40):024x}"
    return _signed(start, service, is_plain=is_plain)


def is_id_of(service: str, text: str) -> bool:
    if text.strip("0123456789abcdef"):
        return False
    return is_plain_answer(service, text) or text == _signed(text[:24], service, is_plain=False)


def is_plain_answer(service: str, decision_id: str) -> bool:
    return decision_id == _signed(decision_id[:24], service, is_plain=True)


def repeat_key(id: str, input_digest: int) -> bytes:
    """Equal for requests with the same id and the same input."""
    return blake2b(input_digest.to_bytes(8) + id.encode(), digest_size=16).digest()


def audit_draw(id: str | None, input_digest: int) -> float:
    """Uniform on [0, 1). A repeat draws the same, or it would have a second chance of an audit."""
    if not id:
        return draws.random()
    return int.from_bytes(repeat_key(id, input_digest)[:6]) / 2**48


def time_of(decision_id: str) -> datetime:
    return datetime.fromtimestamp(int(decision_id[:14], 16) / 1e6, UTC)


def earliest_id(moment: datetime) -> str:
    """Sorts after every id from before that moment, and before all others."""
    microseconds = round(moment.timestamp() * 1e6)
    return f"{min(max(0, microseconds), 16**14 - 1):014x}"


def _signed(start: str, service: str, *, is_plain: bool) -> str:
    checksum = crc32((start + service).encode())
    return f"{start}{checksum ^ 0xFFFFFFFF if is_plain else checksum:08x}"
