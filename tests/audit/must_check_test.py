"""Code that ignores the result of a verification does not compile."""

import re
import subprocess

from tests.harness import ROOT

HEADERS = [
    "audit/record/envelope.h",
    "audit/verify/reader.h",
    "audit/verify/source.h",
    "audit/verify/verify.h",
    "engine/model/files.h",
]
CALLS = [
    "key_verify(0, text, text)",
    "envelope_open(text, 0, 0, 0)",
    "inclusion_holds(leaf, 0, head, 0)",
    "consistency_holds(head, head, 0)",
    "digest_equal(leaf, leaf)",
    "checkpoint_open(text, 0, 0, 0)",
    "record_read(text, 0, 0, 0)",
    "subject_open(0, text, 0, 0)",
    "source_check_key(0, 0, 0)",
    "audit_load(0, (audit_place){0}, 0, 0)",
    "verify_logs(0, 0, 0, 0, 0)",
    "verify_response(0, 0, 0, 0)",
    "model_files_verify(0, 0, 0)",
]


def compile_body(body):
    source = "".join(f'#include "{header}"\n' for header in HEADERS)
    source += f"int caller(span text, digest leaf, tree_head head) {{ {body} }}\n"
    command = ["cc", "-D_GNU_SOURCE", "-Werror", f"-I{ROOT}", "-xc", "-S", "-o-", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def test_a_caller_that_uses_the_results_compiles():
    done = compile_body(f"return {' + '.join(CALLS)};")
    assert done.returncode == 0, done.stderr


def test_a_caller_that_ignores_one_does_not():
    done = compile_body("".join(f"\n{call};" for call in CALLS) + "return 0;")
    lines = re.findall(r"<stdin>:(\d+):\d+: error: .*unused-result", done.stderr)
    assert len(set(lines)) == len(CALLS), done.stderr
