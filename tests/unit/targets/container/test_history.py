"""An image's history: the spellings of each builder, secrets, and which step gets the blame."""

from dataclasses import replace

import pytest

from envcheck.core.facts.history import History, Layer
from envcheck.core.facts.python import Distribution, Python
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.plan import Plan
from envcheck.core.redaction import Redactor
from envcheck.rules.engine.layer_blame import blame_layers
from envcheck.targets.container.history import BuildRecord, trace_history
from envcheck.targets.container.instructions import normalise_instruction, redact_instruction
from tests.support.archives import files_of, saved, tar, write

SECRET = "hunter2222"


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ("/bin/sh -c #(nop) COPY file:ab12 in /app ", "COPY file:ab12 in /app"),
        (
            "/bin/sh -c apt-get install -y libnccl2=2.14.3-1+cuda11.7",
            "RUN apt-get install -y libnccl2=2.14.3-1+cuda11.7",
        ),
        ("|2 A=x y B=z /bin/sh -c mkdir -p /opt", "RUN mkdir -p /opt"),
        (
            "RUN /bin/bash -o pipefail -c pip install \\\n  'a[b]==2.6.*' # buildkit",
            "RUN pip install \\ 'a[b]==2.6.*'",
        ),
        ("RUN |1 A=x python setup.py install # buildkit", "RUN python setup.py install"),
        ("COPY /out /opt # buildkit", "COPY /out /opt"),
        ("RUN " + "x " * 9000, "RUN " + "x " * 96 + "x..."),
    ],
    ids=range(7),
)
def test_spellings(recorded, expected):
    assert redact_instruction(normalise_instruction(recorded), Redactor()) == expected


@pytest.mark.parametrize(
    "recorded",
    [
        "|2 WHO=a {} B=b /bin/sh -c make",
        "RUN |1 WHO={} conda run make # buildkit",
        "RUN pip install --index-url https://me:{}@example.com/simple a",
        "RUN git clone https://{}@example.com/a.git",
        "RUN wget https://example.com/a?sig={}",
        "RUN HF={} python fetch.py",
        "RUN export API_KEY=1.2{}",
        "RUN hf auth login --token {}",
        "RUN curl -fsS -u me:{} https://example.com",
        "RUN curl -H 'Authorization: Bearer {}' https://example.com",
        'RUN curl -H "PRIVATE-TOKEN: {}" https://example.com',
        "RUN docker login -u me -p {} example.com",
        "RUN echo root:{} | chpasswd",
        "RUN echo {} > /root/.token",
        "RUN npm config set //example.com/:_authToken {}",
        "RUN python fetch.py hf_{}abcdefghij",
    ],
)
def test_secrets_are_masked(recorded):
    assert SECRET not in redact_instruction(
        normalise_instruction(recorded.format(SECRET)), Redactor()
    )


def blamed(steps, value, *paths):
    facts = Facts(env={"LD_LIBRARY_PATH": value})
    facts = replace(facts, history=trace_history(facts, Plan(), BuildRecord(steps, facts.env)))
    return blame_layers([Finding("rule", "LD_LIBRARY_PATH", Outcome.FAIL, "", paths=paths)], facts)[
        0
    ].evidence


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["/a", "/b:/a"], "step 1: ENV LD_LIBRARY_PATH=/a"),
        (["/a", "/b:${LD_LIBRARY_PATH}"], "step 1: ENV LD_LIBRARY_PATH=/a"),
        (["/a", "/b", "/b:/a"], "step 3: ENV LD_LIBRARY_PATH=/b:/a"),
        (["/b:/a", "/other"], None),
        (["/b"], None),
    ],
)
@pytest.mark.parametrize(
    "spelling", ["ENV X=a b LD_LIBRARY_PATH={} Y=1", "/bin/sh -c #(nop)  ENV LD_LIBRARY_PATH {}"]
)
def test_the_step_that_brought_a_folder_is_named(values, expected, spelling):
    evidence = blamed([spelling.format(value) for value in values], "/b:/a", "/a")
    assert evidence == ((f"set by   {expected}",) if expected else ())


def test_the_value_of_a_secret_variable_is_not_kept():
    steps, env = [f"ENV NCCL_TOKEN={SECRET}", f"RUN fetch {SECRET}"], {"NCCL_TOKEN": SECRET}
    history = trace_history(
        Facts(env={"NCCL_TOKEN": "<hidden>"}), Plan(), BuildRecord(steps, env, ["sha256:0"], [1])
    )
    assert history.layers[0].instruction == "RUN fetch <hidden>"
    assert SECRET not in repr(history)


def test_a_history_that_does_not_add_up_names_no_instruction():
    assert trace_history(
        Facts(), Plan(), BuildRecord(["RUN a", "RUN b"], {}, ["sha256:0"], [0, 1])
    ).layers == (Layer("sha256:0"),)


@pytest.mark.parametrize(
    ("subject", "outcome", "expected"),
    [
        ("liba.so.1", Outcome.WARN, ("layer    1 of 2 (sha256:1) added /lib/liba.so.1: RUN a",)),
        ("Flash_Attn", Outcome.FAIL, ("layer    2 of 2 (sha256:2) added /site/f.dist-info",)),
        ("libb.so", Outcome.FAIL, ()),
        ("liba.so.1", Outcome.PASS, ()),
    ],
)
def test_a_finding_without_a_path_is_traced_by_name(subject, outcome, expected):
    files = {"/lib/liba.so.1": 1, "/site/f.dist-info": 2, "/x/libb.so": 1, "/y/libb.so": 2}
    python = Python(
        "/python", "3.11", distributions=(Distribution("flash-attn", "2", "/site/f.dist-info"),)
    )
    facts = Facts(
        python=python, history=History((Layer("sha256:1", "RUN a"), Layer("sha256:2")), files)
    )
    assert (
        blame_layers([Finding("rule", subject, outcome, "It is wrong.")], facts)[0].evidence
        == expected
    )


def test_an_instruction_of_nothing_but_blanks():
    assert redact_instruction(" " * 5000, Redactor()) == ""


@pytest.mark.parametrize(
    ("later_layers", "expected"),
    [
        ([{"a/.wh.x": ""}], "2 of 2 (sha256:2) removed"),
        ([{}, {".wh.a": ""}], "3 of 3 (sha256:3) removed"),
        ([{"a/.wh..wh..opq": ""}], "2 of 2 (sha256:2) removed"),
        ([{".wh.a": ""}, {"a/x": "2"}, {"a/.wh.x": ""}], "4 of 4 (sha256:4) removed"),
        ([{".wh.a": ""}, {"a/y": "2"}, {"a/.wh.x": ""}], "2 of 4 (sha256:2) removed"),
        ([{".wh.a": ""}, {"a/x": "2"}], "3 of 3 (sha256:3) added"),
    ],
)
def test_a_file_that_is_gone_is_traced_to_the_layer_that_removed_it(
    tmp_path, later_layers, expected
):
    layers = [tar(layer) for layer in [{"a/x": "1"}, *later_layers]]
    digests = [f"sha256:{number}" for number in range(1, len(layers) + 1)]
    facts = Facts(env={"GONE": "/a/x", "NEVER_THERE": "/a/z"})

    with files_of(write(tmp_path / "image", saved(layers), "folder")) as tree:
        history = trace_history(facts, Plan(), BuildRecord([], {}, digests), tree)

    finding = Finding("rule", "it", Outcome.FAIL, "", paths=("/a/x", "/a/z"))
    (found,) = blame_layers([finding], replace(facts, history=history))
    assert found.evidence == (f"layer    {expected} /a/x",)
