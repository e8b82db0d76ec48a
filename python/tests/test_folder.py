import codecs
import gzip
import json
import shutil
from importlib.resources import files

import pytest

import kerf
from kerf.folder import Folder, enable_hints

APPEND = "append_d64_f16_f16_p16"


def make_cache(folder, device="cpu", kv="int8"):
    return kerf.PagedCache(folder, kv, layers=1, heads=4, kv_heads=1, head_dim=64, blocks=8, rings=1, device=device)


@pytest.fixture
def copy(kernels, tmp_path):
    """A folder with the kernels of one entry."""
    shutil.copy(kernels / "manifest.json", tmp_path)
    folder = Folder(kernels)
    for kernel in folder.find("int8", 64, 4).kernels.values():
        (tmp_path / f"{kernel.name}.ptx").write_bytes(folder.ptx(kernel.name))
    return tmp_path


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest.pop("sha256", None)
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def kernel_of(manifest, name):
    return next(kernel for kernel in manifest["kernels"] if kernel["name"] == name)


def test_the_package_is_typed():
    assert files("kerf").joinpath("py.typed").is_file()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=2, attention="new"), "has version 2, .* upgrade the package"),
        (lambda m: m.update(version="1"), "damaged .version cannot be '1'"),
        (lambda m: m.pop("kernels"), "damaged .it lacks 'kernels'"),
        (lambda m: m["kernels"].remove(kernel_of(m, "list_decode")), "damaged .it lacks 'list_decode'"),
        (lambda m: m.update(attention=[3]), "damaged"),
        (lambda m: m["attention"][0].update(page_tokens=0), "damaged .page_tokens cannot be 0"),
        (lambda m: m["attention"][0]["cold"].update(bytes=16), "do not hold their tiles"),
        (lambda m: m["kernels"][0].update(name="../x"), "impossible name"),
        (lambda m: m.update(attention=None), "it has none.; add `.head_dim: 64, group: 4, keys: int8, values: int8.`"),
        (lambda m: [f.update(basis="calibrated") for f in m["formats"]], "needs a calibrated plan"),
    ],
)
def test_a_wrong_manifest_is_refused(copy, change, message):
    edit(copy, change)
    with pytest.raises(kerf.FolderError, match=message):
        make_cache(copy)


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"null", b'{"version": 1, "kern', b"\xff\x00\xfe", b"[" * 100_000], ids=len
)
def test_a_damaged_manifest_is_refused(copy, content):
    (copy / "manifest.json").write_bytes(content)
    with pytest.raises(kerf.FolderError, match="manifest.json is damaged"):
        make_cache(copy)


def test_an_altered_manifest_is_refused_until_its_checksum_goes(copy):
    file = copy / "manifest.json"
    lines = file.read_bytes().replace(b'"group":4', b'"group":5').splitlines(keepends=True)
    file.write_bytes(b"".join(lines))
    with pytest.raises(kerf.FolderError, match="if you edited it, delete its `sha256` line"):
        Folder(copy)
    file.write_bytes(b"".join(line for line in lines if b"sha256" not in line))
    assert Folder(copy).find("int8", 64, 4).group == 5


def test_what_is_missing_is_named(copy):
    with pytest.raises(kerf.FolderError, match="not a folder written by `kerfc build`"):
        make_cache(copy / "nothing")
    with pytest.raises(kerf.FolderError, match="no 'vq9' kernels of this shape .it has .*vq4"):
        make_cache(copy, kv="vq9")
    with pytest.raises(ValueError, match="need an NVIDIA GPU, and the device is meta"):
        make_cache(copy, "meta")


def test_damaged_ptx_is_refused(copy):
    file = copy / f"{APPEND}.ptx"
    text = file.read_bytes()
    for content in b"", text[:-100], text.replace(b"add.s32", b"sub.s32", 1):
        file.write_bytes(content)
        with pytest.raises(kerf.FolderError, match=f"{APPEND}.ptx is damaged"):
            make_cache(copy)
    file.unlink()
    with pytest.raises(kerf.FolderError, match=f"{APPEND}.ptx is missing"):
        make_cache(copy)
    (copy / f"{APPEND}.ptx.gz").write_bytes(gzip.compress(text)[:-20])
    with pytest.raises(kerf.FolderError, match="cannot be read"):
        make_cache(copy)


def test_a_folder_saved_on_windows_is_the_same_program(kernels, copy, device):
    for file in copy.iterdir():
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert make_cache(copy, device, " int8 / int8").program == make_cache(kernels, device).program


def test_another_chip_is_refused(copy, device, chip):
    chip.capability = 75
    with pytest.raises(kerf.FolderError, match="for sm_80 and later, and .* is sm_75"):
        make_cache(copy, device)
    chip.capability, chip.shared_bytes = 86, 1024
    with pytest.raises(kerf.FolderError, match="bytes of shared memory"):
        make_cache(copy, device)
    edit(copy, lambda m: kernel_of(m, "list_decode").update(arch="sm_90a"))
    with pytest.raises(kerf.FolderError, match="for sm_90a alone, and .* is sm_86"):
        make_cache(copy, device)


def test_a_kernel_with_other_parameters_is_never_launched(copy, device):
    edit(copy, lambda m: kernel_of(m, "list_decode")["params"].append({"name": "new", "type": "ptr"}))
    cache = make_cache(copy, device)
    ones = cache.blocks[0].new_ones(1, 1).int()
    with pytest.raises(kerf.FolderError, match="list_decode takes other parameters"):
        cache.plan_decode(ones, ones[0])


def test_hints_become_instructions(kernels):
    plain = Folder(kernels).ptx(APPEND)
    hinted = enable_hints(plain)
    assert b"//sm_90:" in plain and b"//sm_90:" not in hinted and b"griddepcontrol.wait;" in hinted
    assert b"\n.target sm_90\n" in hinted and b"\n.version 8.0\n" in hinted


def test_the_entry_that_wastes_least_serves_a_group(kernels):
    folder = Folder(kernels)
    assert [folder.find("vq4", 128, group).group for group in (1, 4, 7, 8, 16)] == [4, 4, 8, 8, 8]
