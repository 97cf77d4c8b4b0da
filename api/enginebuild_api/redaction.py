"""Takes credentials out of text that is bound for a status, an Event or a terminal."""

import re
from collections.abc import Iterable

MASK = "[redacted]"
# A shorter value would match ordinary words.
_SHORTEST_SECRET = 8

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
    for secret in secrets:
        if len(secret := secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{MASK}", text)
    return text
