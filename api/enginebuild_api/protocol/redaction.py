"""Takes credentials out of text that is bound for a status, an Event or a terminal."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

MASK = "[redacted]"
# A shorter value would match ordinary words.
_SHORTEST_SECRET = 8
_UNESCAPED = re.compile(r"[-\w.~]+", re.ASCII)
# All but those that stand for a byte which is not UTF-8.
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")

# The first group of each stays. Repeats that can fail are bounded, so that hostile text takes linear time.
_PATTERNS = (
    r"(://)[^\s/]{1,4096}(?=@)",
    # A signature may be in any parameter, so a URL's whole query goes.
    r"(://[^\s?'\"<>]{1,2048}\?|\burl: /[^\s?]{0,2048}\?)[^\s'\"<>]+",
    r"(?i)([?&][\w-]{0,32}(?:signature|sig|credential|token)=)[^\s&'\"<>]+",
    r"(?i)(\bauthorization['\"]?\s{0,4}[:=]\s{0,4}b?['\"]?(?:bearer |basic |token )?)[^'\"\n]+",
    r"(\bBearer )[\w.~+/=-]{8,}",
    r"()(?<![A-Za-z0-9])(?:hf_(?:oauth_|jwt_)?|api_org_|gh[pousr]_)[A-Za-z0-9]{16,}[\w.-]*",
    r"()(?<![A-Za-z0-9])(?:nvapi-|github_pat_|glpat-|dckr_pat_|sk-|ya29\.)[\w-]{20,}",
    r"()(?<![A-Za-z0-9])(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"()(?<![\w-])eyJ[\w-]{8,4096}\.[\w-]{8,4096}\.[\w-]*",
    # Not `pad_token`, `max_num_tokens=8192` or "unexpected token: x", which a diagnosis needs.
    r"(?i)((?:(?:hf|hub|access|auth|api|session|security|refresh|ngc)[_-]?token|password|passwd|secret|"
    r"(?:api|access|secret|account)[_-]?key)['\"]?(?:\s?=\s?|['\"]:\s?)['\"]?)[^\s'\",;)&]+",
    r"(?i)((?:_token(?<=[fbhsn]_token)|password|_key(?<=[ist]_key)): )[^\s'\",;)&]{8,}",
    r"((?:--[\w-]{0,16}(?:token|password)[= ]|\btoken=['\"]?))[^\s'\",;)&]{8,}",
)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Masks what looks like a credential, and the `secrets` that are known to be one."""
    forms = {form for secret in secrets for form in _forms(secret)}
    for form in sorted(forms, key=lambda form: (-len(form), form)):
        text = text.replace(form, MASK)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{MASK}", text)
    return text


def _forms(secret: str) -> Iterator[str]:
    """The value and each of its lines, as errors quote them, and the runs in it that no escaping changes."""
    for part in {secret.strip(), *map(str.strip, secret.splitlines()), *_UNESCAPED.findall(secret)}:
        if len(part) >= _SHORTEST_SECRET:
            data = _LONE_SURROGATE.sub("?", part).encode(errors="surrogateescape")
            yield from (part, quote(data), quote(data, safe=""))
            yield from (repr(part)[1:-1], repr(data)[2:-1], json.dumps(part)[1:-1])
