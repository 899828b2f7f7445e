"""Too many entries are refused by a census, before the slow reading has got far."""

import io
import tarfile

import pytest

from envcheck.targets.archive import tar as tar_reader
from envcheck.targets.archive import tar_census, tar_index
from envcheck.targets.archive.tar_census import Census
from tests.support.archives import PACK, Layout, judge, saved, tar, write

ROOT = {"etc/os-release": "PRETTY_NAME=Lab\n"}
FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


def layer(count, directory="d"):
    return tar({**ROOT, **{f"{directory}/{number}": "" for number in range(count)}})


@pytest.fixture
def fully_read(monkeypatch):
    """Makes the limits small, and lists the entries that the slow reading gets to."""
    monkeypatch.setattr(tar_census, "MIN_HEADER_BYTES_BEFORE_CENSUS", 4096)
    monkeypatch.setattr(tar_index, "MAX_LAYER_ENTRIES", 150)
    monkeypatch.setattr(tar_index, "MAX_ENTRIES", 250)
    names = []
    monkeypatch.setattr(
        tar_reader, "_check_member", lambda member, archive: names.append(member.name)
    )
    return names


def error_of(path):
    return judge(path).report.targets[0].error


@pytest.mark.parametrize("form", ["folder", "plain", "gzip"])
@pytest.mark.parametrize("pack", PACK)
@pytest.mark.parametrize("counts", [[160], [90, 90, 90]])
def test_too_many_entries_are_refused_early(tmp_path, fully_read, form, pack, counts):
    layout = Layout()
    layers = [layer(count, f"d{number}") for number, count in enumerate(counts)]
    path = write(tmp_path / "a", layout.holding(layout.image(layers, pack)), form)

    assert "too many files: the limits are 150 entries in a layer, 250 in all" in error_of(path)
    assert len(fully_read) < 40


@pytest.mark.parametrize("form", ["folder", "plain", "gzip"])
def test_an_image_within_the_limits_is_read_after_its_census(tmp_path, fully_read, form):
    layout = Layout()
    path = write(
        tmp_path / "a", layout.holding(layout.image([layer(140), layer(70, "e")], "zstd")), form
    )
    assert judge(path).facts.system.os == "Lab"


@pytest.mark.parametrize("pack", PACK)
def test_a_tar_of_a_root_is_refused_early(tmp_path, fully_read, pack):
    (tmp_path / "a").write_bytes(PACK[pack](layer(160)))
    assert "too many files" in error_of(tmp_path / "a")
    assert len(fully_read) < 40


def test_long_names_count_by_their_length(tmp_path, fully_read, monkeypatch):
    monkeypatch.setattr(tar_index, "MAX_MEMORY", 30_000)
    names = {f"{number:0200}": "" for number in range(100)}
    assert "too many files" in error_of(write(tmp_path / "a", saved([tar(names)])))
    assert len(fully_read) < 40


def test_pax_headers_have_a_limit_of_their_own(tmp_path, fully_read, monkeypatch):
    monkeypatch.setattr(tar_census, "MAX_EXTENDED_HEADER_BYTES", 1 << 20)
    member = tarfile.TarInfo("a")
    member.pax_headers = {str(number): "" for number in range(1000)}
    assert "pax headers and long names exceed the limit of 1 MiB" in error_of(
        write(tmp_path / "a", saved([member.tobuf() * 40]))
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_census_finds_the_files_that_tarfile_does(format):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, size in (("a", 1), ("d" * 120 + "/long", 512), ("empty", 0), ("é", 513)):
            member = tarfile.TarInfo(name)
            member.size = size
            archive.addfile(member, io.BytesIO(bytes(size)))
    data = buffer.getvalue()

    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        expected = [
            (member.name.encode(), member.offset_data, member.size)
            for member in archive
            if member.size
        ]
    assert list(Census().walk(lambda offset, length: data[offset : offset + length])) == expected
