"""Kubernetes' syntax for the keys and values of labels, which annotations, taints and resource names share."""

import re

KEY_SYNTAX = "Use up to 63 letters, digits and inner -, _ or ., after an optional lower-case DNS name and a /."
VALUE_SYNTAX = "Use up to 63 letters, digits and inner -, _ or . characters."

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


def is_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(_NAME.fullmatch(name)) and (not slash or is_dns_name(prefix))


def is_value(value: str) -> bool:
    return not value or bool(_NAME.fullmatch(value))


def is_dns_name(name: str) -> bool:
    return len(name) <= 253 and all(map(_DNS_LABEL.fullmatch, name.split(".")))
