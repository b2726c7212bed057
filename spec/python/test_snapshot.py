"""Traces to and from PyTorch's memory snapshots."""

import gzip
import lzma
import os
import pickle
import pickletools
import random
import sys
from pathlib import Path

import pytest
from support import MIB, ROOT, run

import cumr

HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"
WRITTEN = HEADER.replace("\n", ",Tag,Stack,Memory\n")

# The opcodes that the unpickler in PyTorch's MemoryViz.js knows.
VIEWER_OPCODES = """
    PROTO FRAME STOP MARK MEMOIZE BINPUT LONG_BINPUT BINGET LONG_BINGET NONE NEWTRUE NEWFALSE BININT
    BININT1 BININT2 LONG1 BINFLOAT BINUNICODE SHORT_BINUNICODE EMPTY_LIST LIST APPEND APPENDS DICT
    EMPTY_DICT SETITEM SETITEMS EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3
"""


def entry(action, addr, size, stream=0):
    return {
        "action": action,
        "addr": addr,
        "size": size,
        "stream": stream,
        "time_us": 3_723_000_004,
    }


def block(size, state):
    return {"size": size, "requested_size": size - 1, "state": state}


SNAPSHOT = {
    "segments": [
        {
            "device": 1,
            "address": 0x1000,
            "stream": 7,
            "blocks": [block(0x1000, "inactive"), *[block(0x1000, "active_allocated")] * 2],
        }
    ],
    "device_traces": [
        [],
        [
            entry("segment_alloc", 0x1000, 0x3000),
            entry("free_completed", 0x9000, 9),
            entry("free_requested", 0x2000, 5),
            entry("free_completed", 0x2000, 5),
            entry("alloc", 0x2000, 6, 0xAB),
            {"action": "oom", "size": 99, "stream": 0, "device_free": 1, "time_us": 3_724_000_000},
        ],
    ],
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(text):
    """Without the thread, which a snapshot does not have."""
    return [line.split(",")[1:6] for line in text.splitlines()[1:]]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_snapshot_becomes_a_trace_that_begins_with_its_older_blocks(tmp_path, protocol):
    (tmp_path / "in").write_bytes(pickle.dumps(SNAPSHOT, protocol))
    cumr.snapshot.to_trace("in", "out")
    assert (tmp_path / "out").read_text() == WRITTEN + (
        "1,01:02:03.000004,allocate,0x2000,5,0x0,,,\n"
        "1,01:02:03.000004,allocate,0x3000,4095,0x7,,,\n"
        "1,01:02:03.000004,free,0x2000,5,0x0,,,\n"
        "1,01:02:03.000004,allocate,0x2000,6,0xab,,,\n"
        "1,01:02:04.000000,allocate failure,0x0,99,0x0,,,"
        "limit=device room=1 reserved=12288 live=4101 pending=0 graphs=0\n"
    )
    command = Path(cumr.__file__).with_name("bin") / "cumr"
    assert "5 rows on" in run(command, "replay", "in").stdout


def converted(snapshot):
    cumr.snapshot.to_trace(snapshot, "out")
    with open("out") as file:
        return [f"{row[1]} {row[2]} {row[3]}" for row in rows(file.read())]


def history(*entries):
    return {"segments": [], "device_traces": [[entry(*words) for words in entries]]}


@pytest.mark.parametrize("content", [SNAPSHOT["segments"], SNAPSHOT | {"device_traces": [[], []]}])
def test_a_list_of_segments_or_no_history_is_said_to_be_a_last_state(content):
    with pytest.warns(UserWarning, match="no history .* only its last state"):
        assert converted(content) == ["allocate 0x2000 4095", "allocate 0x3000 4095"]


def test_the_marker_of_a_snapshot_is_no_use_of_a_device():
    marked = SNAPSHOT | {"device_traces": [[entry("snapshot", 0, 0)], SNAPSHOT["device_traces"][1]]}
    assert converted(marked) == converted(SNAPSHOT)


def test_a_history_with_skipped_actions_still_frees():
    wanted = ["allocate 0x100 8", "free 0x100 8", "allocate 0x104 2"]
    for action in ("free_requested", "free_completed"):
        assert converted(history(("alloc", 256, 8), (action, 256, 8), ("alloc", 260, 2))) == wanted
    with pytest.warns(UserWarning, match="lacks frees"):
        assert converted(history(("alloc", 256, 8), ("alloc", 260, 2))) == wanted


def test_tags_and_pythons_frames_go_there_and_back(tmp_path):
    frames = [{"filename": "C:/a,b.py", "line": 3, "name": '<"é">'}]
    native = {"filename": "??", "line": 0, "name": "at::empty"}
    snapshot = history(("alloc", 1 << 63, 8))
    snapshot["device_traces"][0][0] |= {"frames": [native, *frames], "user_metadata": "-a "}
    cumr.snapshot.to_trace(snapshot, "middle")
    cumr.snapshot.from_trace("middle", "out")
    last = pickle.loads((tmp_path / "out").read_bytes())["device_traces"][0][-1]
    assert (last["frames"], last["user_metadata"], last["addr"]) == (frames, "-a ", 1 << 63)


def test_a_snapshot_of_several_devices_needs_one_chosen(tmp_path):
    traces = [[entry("alloc", 0x10, 1)], SNAPSHOT["device_traces"][1]]
    assert converted(SNAPSHOT | {"device_traces": traces}) == converted(SNAPSHOT)  # it has the oom
    both = SNAPSHOT | {"device_traces": [traces[0], traces[1][:-1]]}
    for device in (None, 2):
        with pytest.raises(ValueError, match=r"choose a device .* \[0, 1\]"):
            cumr.snapshot.to_trace(both, "out", device=device)
    cumr.snapshot.to_trace(both, "out", device=0)
    assert (tmp_path / "out").read_text() == WRITTEN + "1,01:02:03.000004,allocate,0x10,1,0x0,,,\n"


def assert_the_viewer_can_draw(content):
    """It starts from the segments' blocks and undoes the events, and needs a segment for each."""
    assert {op.name for op, _, _ in pickletools.genops(content)} <= set(VIEWER_OPCODES.split())
    assert content.startswith(b"\x80\x04")
    snapshot = pickle.loads(content)
    segments, live = {}, set()
    for segment in snapshot["segments"]:
        at = segment["address"]
        for item in segment["blocks"]:
            if item["state"] == "active_allocated":
                live.add(at)
            at += item["size"]
        assert at == segment["address"] + segment["total_size"]
        segments[segment["address"]] = at
    for event in reversed(snapshot["device_traces"][0]):
        if event["action"] == "segment_alloc":
            del segments[event["addr"]]
        elif event["action"] == "free_completed":
            live.add(event["addr"])
        elif event["action"] == "alloc":
            live.remove(event["addr"])
            end = event["addr"] + event["size"]
            assert any(start <= event["addr"] and end <= past for start, past in segments.items())
    assert not segments and not live


def test_a_recorded_log_goes_there_and_back_by_the_command_line(tmp_path):
    with lzma.open(ROOT / "spec/logs/four-models-four-streams.csv.xz", "rt") as log:
        text = "".join(next(log) for _ in range(4000))
    (tmp_path / "in.csv.xz").write_bytes(lzma.compress(text.encode(), preset=0))
    for arguments in (("to-snapshot", "in.csv.xz", "middle"), ("to-trace", "middle", "out")):
        result = run(sys.executable, "-m", "cumr", *arguments)
        assert (result.returncode, result.stderr) == (0, "")
    assert_the_viewer_can_draw((tmp_path / "middle").read_bytes())
    assert rows((tmp_path / "out").read_text()) == rows(text)


def test_a_ring_that_passes_midnight_and_begins_with_a_free_converts(tmp_path):
    text = HEADER + (
        "7,23:59:59.999999,free,0x200000,64,(nil)\r\n"
        "7,00:00:00.000001,allocate,0,0,0\n\n"
        "8,00:00:00.000002,allocate failure,(nil),5,0\n"
    )
    (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode()))
    cumr.snapshot.from_trace("in.gz", "out")
    content = (tmp_path / "out").read_bytes()
    assert_the_viewer_can_draw(content)
    first, *_, last = pickle.loads(content)["device_traces"][0]
    assert (last["action"], last["size"], last["time_us"] - first["time_us"]) == ("oom", 5, 3)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


BAD_SNAPSHOTS = {
    "code": (pickle.dumps({"segments": MakesAFolder()}), r"names code \(posix.mkdir\)"),
    "old-code": (pickle.dumps(MakesAFolder(), 0), r"names code \(posix.mkdir\)"),
    "instance": (b"(Vran\niposix\nmkdir\n.", "plain data"),
    "nothing": (b"", "cut short"),
    "half": (pickle.dumps(SNAPSHOT)[:100], "cut short|exhausted"),
    "huge-index": (b"\x80\x04Nr\xff\xff\xff\xff.", "damaged"),
    "list": (pickle.dumps(5), "not a dictionary"),
    "empty": (pickle.dumps({"segments": [], "device_traces": [[]]}), "_record_memory_history"),
    "segments": (pickle.dumps({"segments": [1]}), '"segments" is not a list'),
    "size": (pickle.dumps({"segments": [], "device_traces": [[entry("alloc", 1, -1)]]}), '"size"'),
}


@pytest.mark.parametrize(("content", "message"), BAD_SNAPSHOTS.values(), ids=BAD_SNAPSHOTS)
def test_a_bad_snapshot_is_named_and_nothing_runs_or_is_written(tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot convert in: .*({message})"):
        cumr.snapshot.to_trace("in", "out")
    assert os.listdir() == ["in"]


def test_a_damaged_snapshot_converts_or_is_a_value_error(tmp_path):
    chance, failures = random.Random(1), 0
    for _ in range(200):
        content = bytearray(pickle.dumps(SNAPSHOT, chance.choice((0, 2, 4))))
        content[chance.randrange(len(content))] = chance.randrange(256)
        (tmp_path / "in").write_bytes(content)
        try:
            cumr.snapshot.to_trace("in", os.devnull)
        except ValueError:
            failures += 1
    assert 0 < failures < 200


ROW = "1,00:00:00.000000,allocate,0x100,512,0\n"
BAD_TRACES = {
    "header": ("in", "Thread,Time\n", "in: no line from 1 to 1 is the header"),
    "blank": ("in", "\xef\xbb\xbf", "in: no line"),
    "row": ("in", HEADER + ROW + "1,00:00:00.000000,alloc\n", "in: line 3: "),
    "twice": ("in", HEADER + ROW + ROW, "0x100 is allocated again"),
    "overlap": ("in", HEADER + ROW + ROW.replace("0x100", "0x200"), "0x200 overlaps"),
    "xz": ("in", "\xfd7zXZ\0" + HEADER, "archive is damaged"),
    "gzip": (
        "in",
        gzip.compress(HEADER.encode())[:-8].decode("latin-1") + "checksum",
        "archive is damaged",
    ),
    "zstd": ("in", "\x28\xb5\x2f\xfd", "packed with gzip or xz"),
    "absent": ("other", "", "No such file"),
}


@pytest.mark.parametrize(("name", "text", "message"), BAD_TRACES.values(), ids=BAD_TRACES)
def test_the_command_line_names_a_bad_trace_in_one_line(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text, "latin-1")
    result = run(sys.executable, "-m", "cumr", "to-snapshot", name, "out")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


ROWS = [f"1,00:00:00.{n:06},allocate,{n << 12:#x},512,0x7f12\n" for n in range(1, 2001)]
TRACE = HEADER + "".join(ROWS)
FORMS = {
    "bom": TRACE.encode("utf-8-sig"),
    "utf-16": TRACE.replace("\n", "\r\n").encode("utf-16"),
    "crlf": TRACE.replace("\n", "\r\n").encode(),
    "cr": TRACE.replace("\n", "\r").encode(),
    "no-last-newline": TRACE.encode()[:-1],
    "gzip": gzip.compress(TRACE.encode("utf-8-sig")),
    "xz": lzma.compress(TRACE.encode()),
    "spreadsheet": ("A title\n" + TRACE.replace(",512,", ',"512.0",').replace(",", ";")).encode(),
    "other-columns": "".join(
        ",".join([*reversed(line.split(",")[1:]), "note\n"]) for line in TRACE.splitlines()
    ).encode(),
    "joined": b"".join(
        gzip.compress((HEADER + "".join(part)).encode("utf-8-sig")) for part in (ROWS[:9], ROWS[9:])
    ),
}


def converted_rows(tmp_path):
    cumr.snapshot.to_trace("out", "back")
    return rows((tmp_path / "back").read_text())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_a_trace_is_known_by_its_content_whatever_its_name(tmp_path, content):
    (tmp_path / "in.xz").write_bytes(content)
    cumr.snapshot.from_trace("in.xz", "out")
    assert converted_rows(tmp_path) == rows(TRACE)


def test_a_last_line_that_is_cut_anywhere_is_skipped_with_a_warning(tmp_path):
    whole = ROWS[1].rindex("x")  # what ends in ",0" is a row of the default stream
    for length in set(range(1, len(ROWS[1]) - 1)) - {whole}:
        (tmp_path / "in").write_text(HEADER + ROWS[0] + ROWS[1][:length])
        with pytest.warns(UserWarning, match="in is cut at line 3"):
            cumr.snapshot.from_trace("in", "out")
        assert converted_rows(tmp_path) == rows(HEADER + ROWS[0])


def test_a_trace_needs_no_threads_or_times(tmp_path):
    (tmp_path / "in").write_text("Action,Pointer,Stream,Size\nallocate,0x100,0,512")
    cumr.snapshot.from_trace("in", "out")
    assert converted_rows(tmp_path) == [["00:00:00.000000", "allocate", "0x100", "512", "0x0"]]


@pytest.mark.parametrize("form", ["gzip", "xz"])
def test_the_command_line_reports_a_cut_archive_and_converts_the_rows_before(tmp_path, form):
    (tmp_path / "in").write_bytes(FORMS[form][: len(FORMS[form]) // 2])
    result = run(sys.executable, "-m", "cumr", "to-snapshot", "in", "out")
    kept = converted_rows(tmp_path)
    report = f"cumr: in is cut at line {len(kept) + 2}, which was skipped\n"
    assert (result.returncode, result.stderr) == (0, report)
    assert kept and kept == rows(TRACE)[: len(kept)]


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("xz", lzma), ("GZ", gzip)])
def test_an_output_is_compressed_as_its_name_says(tmp_path, suffix, packer):
    (tmp_path / "in").write_text(TRACE)
    cumr.snapshot.from_trace("in", f"middle.{suffix}")
    assert_the_viewer_can_draw(packer.decompress((tmp_path / f"middle.{suffix}").read_bytes()))
    cumr.snapshot.to_trace(f"middle.{suffix}", f"out.{suffix}")
    assert rows(packer.decompress((tmp_path / f"out.{suffix}").read_bytes()).decode()) == rows(
        TRACE
    )


@pytest.fixture(params=["to-snapshot", "to-trace"])
def command(request, tmp_path):
    """With its input in the file `in`."""
    (tmp_path / "in").write_text(TRACE)
    if request.param == "to-trace":
        cumr.snapshot.from_trace("in", "middle")
        os.replace("middle", "in")
    return sys.executable, "-m", "cumr", request.param, "in"


def test_an_output_that_is_the_input_or_cannot_be_made_is_named(tmp_path, command):
    content = (tmp_path / "in").read_bytes()
    os.symlink("in", "soft")
    os.link("in", "hard")
    refusals = dict.fromkeys(("in", "./in", "soft", "hard"), "it is the input")
    for name, message in (refusals | {"out.zst": ".gz or .xz", "no/out": "'no/out'"}).items():
        result = run(*command, name)
        assert result.returncode == 1 and message in result.stderr
    assert (sorted(os.listdir()), (tmp_path / "in").read_bytes()) == (
        ["hard", "in", "soft"],
        content,
    )


def test_an_older_output_outlasts_a_failed_write_and_keeps_its_link_and_mode(tmp_path, command):
    older = tmp_path / "older"
    older.write_bytes(b"older")
    older.chmod(0o640)
    os.symlink("older", "out")
    result = run("sh", "-c", 'ulimit -f 8 && exec "$@"', "sh", *command, "out")
    assert result.returncode == 1 and "too large: 'out'" in result.stderr
    assert (sorted(os.listdir()), older.read_bytes()) == (["in", "older", "out"], b"older")
    assert run(*command, "out").returncode == 0
    assert older.stat().st_size > len(ROWS) and older.stat().st_mode & 0o777 == 0o640


def test_a_trace_can_go_to_standard_output(tmp_path):
    (tmp_path / "in").write_bytes(pickle.dumps(SNAPSHOT))
    assert run(sys.executable, "-m", "cumr", "to-trace", "in", "/dev/stdout").stdout.startswith(
        WRITTEN
    )


@pytest.mark.gpu("torch")
def test_pytorchs_own_snapshot_converts_and_its_tools_read_ours(tmp_path):
    import torch
    from torch.cuda import _memory_viz

    older = torch.empty(1001, dtype=torch.uint8, device="cuda")
    torch.cuda.memory._record_memory_history(stacks="python")
    newer = torch.empty(3 * MIB + 1, dtype=torch.uint8, device="cuda")
    torch.empty(77, dtype=torch.uint8, device="cuda")
    torch.cuda.memory._dump_snapshot("theirs")
    cumr.snapshot.to_trace("theirs", "trace")
    trace = rows((tmp_path / "trace").read_text())
    assert [(row[1], int(row[3])) for row in trace] == [
        ("allocate", 1001),
        ("allocate", 3 * MIB + 1),
        ("allocate", 77),
        ("free", 77),
    ]
    assert [int(row[2], 16) for row in trace[:2]] == [older.data_ptr(), newer.data_ptr()]

    cumr.snapshot.from_trace("trace", "ours")
    ours = pickle.loads((tmp_path / "ours").read_bytes())
    assert "total_allocated: 3.0MiB" in _memory_viz.segsum(ours)
    assert _memory_viz.trace(ours).count("free completed") == 1
