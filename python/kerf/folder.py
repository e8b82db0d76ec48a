"""Reads a folder that `kerfc build` wrote."""

import codecs
import gzip
import hashlib
import json
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MANIFEST_VERSION = 1
TILE_TOKENS = 16
HINT_MARK = b"//sm_90:"
CHECKSUM_START = b'{"sha256":"'
AGAIN = "run `kerfc build` again"
ALTERED = "it does not match its checksum"


class FolderError(ValueError):
    """A kernel folder cannot be read, or lacks what is asked of it."""


@dataclass(frozen=True)
class Kernel:
    """An entry point. params maps each parameter's name to its type, in order."""

    name: str
    params: dict[str, str]
    threads: int
    shared_bytes: int
    arch: str
    overlaps: bool
    constants: dict[str, int]

    def constant(self, name: str) -> int:
        """Return a tile size, which is positive."""
        if not self.constants.get(name):
            raise FolderError(f"the manifest lacks {name} of kernel {self.name}; {AGAIN}")
        return self.constants[name]


@dataclass(frozen=True)
class Entry:
    """One shape of cache. kernels maps a role, such as "decode", to the kernel that has it."""

    name: str
    head_dim: int
    group: int
    keys: str
    values: str
    page_tokens: int
    exact_bytes: int
    cold_bytes: int
    calibrated: bool
    kernels: dict[str, Kernel]


class Folder:
    """A kernel folder, whose manifest has been checked."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        file = self.path / "manifest.json"
        try:
            text = file.read_bytes()
        except OSError as error:
            raise FolderError(f"{self.path} is not a folder written by `kerfc build`: {error}") from None
        try:
            manifest = json.loads(text)
            if (version := _number(manifest, "version")) <= MANIFEST_VERSION:
                self.entries = _entries(manifest)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FolderError(f"{file} is damaged ({cause}); {AGAIN}") from None
        if version > MANIFEST_VERSION:
            advice = f"upgrade the package, or {AGAIN} with a kerfc of its age"
            raise FolderError(
                f"{file} has version {version}, and this package reads version {MANIFEST_VERSION}; {advice}"
            )
        bare = b"".join(text.removeprefix(codecs.BOM_UTF8).split())
        checksum, _, fields = bare.removeprefix(CHECKSUM_START).partition(b'",')
        if bare.startswith(CHECKSUM_START) and checksum != _sha256(fields):
            raise FolderError(f"{file} is damaged ({ALTERED}); {AGAIN}, or if you edited it, delete its `sha256` line")

    def find(self, kv: str, head_dim: int, group: int, page_tokens: int | None = None) -> Entry:
        """Return the entry for a format, or for "keys/values". Any serves any group, so that just breaks ties."""
        keys, _, values = (name.strip() for name in kv.partition("/"))
        values = values or keys
        shaped = [e for e in self.entries if e.head_dim == head_dim and page_tokens in (None, e.page_tokens)]
        found = [e for e in shaped if (e.keys, e.values) == (keys, values)]
        if not found:
            page = f", page: {{tokens: {page_tokens}}}" if page_tokens else ""
            others = dict.fromkeys(e.keys if e.keys == e.values else f"{e.keys}/{e.values}" for e in shaped)
            raise FolderError(
                f"{self.path} has no {kv!r} kernels of this shape (it has {', '.join(others) or 'none'}); add "
                f"`{{head_dim: {head_dim}, group: {group}, keys: {keys}, values: {values}{page}}}` "
                f"to the spec's attention, and {AGAIN}"
            )
        if found[0].calibrated:
            raise FolderError(f"format {keys} needs a calibrated plan, which only `kerf` itself can apply")

        def waste(entry: Entry) -> tuple[bool, int, int]:
            heads = entry.kernels["decode"].constant("warp_heads")
            return entry.group != group, -(-group // heads), heads

        return min(found, key=waste)

    def ptx(self, name: str) -> bytes:
        """Return a kernel's PTX, from NAME.ptx or NAME.ptx.gz."""
        file = self.path / f"{name}.ptx"
        try:
            text = file.read_bytes() if file.exists() else gzip.decompress(Path(f"{file}.gz").read_bytes())
        except FileNotFoundError:
            raise FolderError(f"{file} is missing; {AGAIN}") from None
        except (OSError, EOFError, zlib.error) as error:
            raise FolderError(f"{file} cannot be read ({error}); delete it and {AGAIN}") from None
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        checksum, _, code = text.partition(b"\n// PTX sha256: ")[2].partition(b"\n")
        if f".entry {name}(".encode() not in text:
            raise FolderError(f"{file} is damaged (it has no kernel {name}); delete it and {AGAIN}")
        if checksum and checksum != _sha256(code):
            raise FolderError(
                f"{file} is damaged ({ALTERED}); delete it and {AGAIN}, "
                "or if you edited it, delete its `// PTX sha256` line"
            )
        return text


def enable_hints(ptx: bytes) -> bytes:
    """Return PTX for sm_90 and later, in which the hints that let launches overlap are instructions."""
    if HINT_MARK not in ptx:
        return ptx
    ptx = re.sub(rb"(?m)^\.target sm_8[09]\b", b".target sm_90", ptx.replace(HINT_MARK, b""))
    return re.sub(rb"(?m)^\.version 7\.\d\b", b".version 8.0", ptx)


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _number(fields: dict[str, Any], name: str, multiple: int = 1, least: int = 1) -> int:
    value = fields[name]
    if type(value) is not int or not least <= value < 2**31 or value % multiple:
        raise ValueError(f"{name} cannot be {value!r}")
    return value


def _kernel(fields: dict[str, Any]) -> Kernel:
    params = {param["name"]: param["type"] for param in fields["params"]}
    if not re.fullmatch(r"\w+", fields["name"], re.ASCII) or not set(params.values()) <= {"ptr", "i32", "i64", "f32"}:
        raise ValueError(f"kernel {fields['name']!r} has an impossible name or parameter")
    constants = fields.get("constants", {})
    return Kernel(
        name=fields["name"],
        params=params,
        threads=_number(fields, "threads", multiple=32),
        shared_bytes=_number(fields, "shared_bytes", least=0),
        arch=fields.get("arch", ""),
        overlaps=fields.get("overlaps", False),
        constants={name: _number(constants, name, least=0) for name in constants},
    )


def _entries(manifest: dict[str, Any]) -> list[Entry]:
    kernels = {fields["name"]: _kernel(fields) for fields in manifest["kernels"] or []}
    formats = {fields["name"]: fields for fields in manifest["formats"] or []}
    entries = []
    for fields in manifest["attention"] or []:
        names = {role: fields[role] for role in ("append", "encode", "decode", "prefill", "merge")}
        names["hopper_prefill"] = fields.get("hopper_prefill", fields["prefill"])
        names |= {name: name for name in ("list_decode", "list_prefill", "copy_pages", "widen_heads")}
        keys = formats[fields["keys"]]
        entry = Entry(
            name=fields["name"],
            head_dim=_number(fields, "head_dim", multiple=16),
            group=_number(fields, "group"),
            keys=keys["name"],
            values=formats[fields["values"]]["name"],
            page_tokens=_number(fields, "page_tokens", multiple=TILE_TOKENS),
            exact_bytes=_number(fields["exact"], "bytes", multiple=16),
            cold_bytes=_number(fields["cold"], "bytes", multiple=16),
            calibrated="outliers" in keys or keys.get("basis") in ("calibrated", "rope_pairs"),
            kernels={role: kernels[name] for role, name in names.items()},
        )
        for page in fields["exact"], fields["cold"]:
            if page["bytes"] < _number(page, "tile_bytes") * entry.page_tokens // TILE_TOKENS:
                raise ValueError(f"the pages of {entry.name} do not hold their tiles")
        entries.append(entry)
    return entries
