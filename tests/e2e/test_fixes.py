"""Each suggestion is applied to its program, and the finding must go. Findings name their cause."""

import ast
import json
import re
from pathlib import Path

from harness import conflicts

FOLDER = Path(__file__).parent / "fixes"
PROGRAMS = FOLDER / "programs.py"


class Source:
    """A program's text, with the edits that are made to it. Line numbers stay the original ones."""

    def __init__(self, path):
        self.lines, tree = path.read_text().splitlines(), ast.parse(path.read_text())
        self._statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        self.programs = {node.name: node for node in functions if not node.name.startswith("_")}

    def heading(self, program):
        return self.lines[self.programs[program].lineno - 1]

    def line_with(self, program, comment):
        node = self.programs[program]
        return next(n for n in range(node.lineno, node.end_lineno) if comment in self.lines[n - 1])

    def edit(self, action, line, code):
        around = (node for node in self._statements if node.lineno <= line <= node.end_lineno)
        statement = max(around, key=lambda node: node.lineno)
        code = " " * statement.col_offset + code
        at = (statement.end_lineno if action == "insert_after" else statement.lineno) - 1
        old = self.lines[at]
        new = {"insert_before": [code, old], "insert_after": [old, code], "replace": [code]}
        self.lines[at] = "\n".join(new[action])


def program_of(finding, source):
    functions = {frame["function"] for access in finding["accesses"] for frame in access["stack"]}
    [program] = functions & source.programs.keys()
    return program


def apply_fix(finding, source, streams):
    program, fix = program_of(finding, source), finding["fix"]
    meanings = dict(re.findall(r"(<\w+>) is (\S+)", source.heading(program)))
    meanings |= {f"<{it['stream_name']}>": streams.get(it["stream"]) for it in finding["accesses"]}

    def fill_in(placeholder):
        assert f"{placeholder[0]} is the " in fix["message"], fix
        return meanings[placeholder[0]]

    edit = fix["edit"]
    source.edit(edit["action"], edit["at"]["line"], re.sub("<.*?>", fill_in, edit["code"]))
    if wait := re.search("call `(.*)` before changing", fix["message"]):
        source.edit("insert_before", source.line_with(program, "# the buffers change"), wait[1])


def test_each_program_has_one_finding_which_its_fix_cures(npusan, start_torch, tmp_path):
    source, target = Source(PROGRAMS), start_torch(PROGRAMS)
    streams = json.loads(target.expect("streams"))
    result = npusan.attach(target)
    findings = result.report["findings"]
    found = [(program_of(finding, source), len(conflicts([finding]))) for finding in findings]
    stated = {name: re.search(r"conflicts: (\d)", source.heading(name)) for name in source.programs}
    expected = [(name, int(count[1]) if count else 1) for name, count in stated.items()]
    assert sorted(found) == sorted(expected), result.text
    assert len(re.findall("(?m)^help: (?!to cure all)", result.text)) == len(findings)

    for finding in findings:
        apply_fix(finding, source, streams)
    repaired = tmp_path / "repaired.py"
    repaired.write_text("\n".join(source.lines))
    again = npusan.attach(start_torch(repaired))
    assert again.status == 0, result.text + again.text


def test_a_finding_names_the_test_that_pytest_is_running(npusan, start_torch, tmp_path):
    (tmp_path / "test_sampler.py").write_text(
        "import torch\n"
        "def sample(x):\n"
        "    x.add_(1)\n"
        "    with torch.npu.stream(torch.npu.Stream()):\n"
        "        x.neg_()\n"
        "    torch.npu.synchronize()\n"
        "def test_correct():\n"
        "    torch.ones(8, device='npu').cpu()\n"
        "class TestSampler:\n"
        "    def test_racy(self):\n"
        "        sample(torch.ones(8, device='npu'))\n"
    )
    (tmp_path / "main.py").write_text(
        "import sys, pytest, torch\n"
        "torch.ones(1, device='npu').item()\n"
        "input('ready\\n')\n"
        "sys.exit(pytest.main(['-q', '-p', 'no:cacheprovider', sys.argv[1]]))\n"
    )
    result = npusan.attach(start_torch(tmp_path / "main.py", tmp_path / "test_sampler.py"))
    [finding] = result.report["findings"]
    test = f"test_racy in {tmp_path}/test_sampler.py"
    assert finding["tests"] == [test] and "= test: test_racy in" in result.text


def test_any_number_of_annotations_hides_nothing(npusan, start_torch):
    result = npusan.attach(start_torch(FOLDER / "many_annotations.py"))
    [finding] = result.report["findings"]
    assert [(access["op"], access["annotation"]) for access in finding["accesses"]] == [
        ("aclnnInplaceAdds", "request *"),
        ("aclnnNeg", "decode"),
    ]
    assert result.report["doubts"] == []


def test_a_kernel_from_before_the_attach_has_a_name(npusan, start_torch):
    report = npusan.attach(start_torch(FOLDER / "old_kernel.py")).report
    [kernel] = report["coverage"]["unchecked"]
    assert re.fullmatch(r"scale_kernel \(0x\w+\)", kernel["name"])
    assert kernel["name"] in [row["name"] for row in report["latency"]]


def test_a_free_in_a_librarys_cpp_shows_its_native_frame(npusan, start_torch):
    result = npusan.attach(start_torch(FOLDER / "static_tensor.py"))
    [finding] = result.report["findings"]
    freed = finding["allocations"][0]["freed"]
    native, line = freed["stack"][0], freed["stack"][freed["culprit"]]
    assert Path(native["file"]).name == "libop_plugin_atb.so", result.text
    assert (native["function"], line["function"]) == ("atb::_npu_rotary_embedding", "rotate")
    assert f"in {native['function']} of {native['file']}" in result.text
    assert native["function"] in finding["fix"]["message"]
