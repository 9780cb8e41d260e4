"""A suite in a test's own folder, and the changes that a team might make to it."""

import json
import shutil

from tests.harness import change_a_weight, write_json_lines

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 12}
CASES = {
    "greedy": {"prompt": "Hello", "temperature": 0, "max_tokens": 12},
    "sampled": {"prompt": "one more time", "n": 2, "max_tokens": 12},
    "chat": CHAT,
    "routed": {**CHAT, "route": "extract"},
}
POLICIES = {
    "extract@1": {"owner": "risk", "defaults": {"temperature": 0}},
    "extract@2": {"owner": "risk", "defaults": {"temperature": 1.5}},
    "extract@3": {"owner": "risk", "defaults": {"temperature": 0.7}},
}


class Suite:
    def __init__(self, verbatim, model):
        self.verbatim = verbatim
        self.path = verbatim.folder / "x.jsonl"
        self.golden = verbatim.folder / "x.golden.jsonl"
        self.policies = verbatim.folder / "policies.json"
        self.model = model
        self.write(CASES)
        self.route("extract@1")

    def write(self, cases):
        write_json_lines(self.path, [{"custom_id": k, **body} for k, body in cases.items()])

    def route(self, *variants, policies=POLICIES):
        listed = [v if isinstance(v, dict) else {"policy": v} for v in variants]
        content = {"format": 1, "policies": policies, "routes": {"extract": listed}}
        self.policies.write_text(json.dumps(content))

    def words(self, command, *flags):
        source = [] if "--url" in flags else ["-m", self.model, "--threads", 1]
        return ["golden", command, self.path, *source, "--policies", self.policies, *flags]

    def __call__(self, command, *flags, **options):
        return self.verbatim(*self.words(command, *flags), **options)

    def record(self, *flags):
        return self("record", "--arithmetic", "portable-1", *flags).ok()

    def check(self, *flags, status=0):
        """The report's rows, by id."""
        report = self("check", "--json", *flags).fails(status).json()
        assert report["ok"] == (status == 0)
        return {row["custom_id"]: row for row in report["cases"]}

    def lines(self):
        return [json.loads(line) for line in self.golden.read_text().split("\n") if line]

    def line(self, lines, name, member):
        return next(line for line in lines if line.get("custom_id") == name and member in line)

    def own_model(self):
        self.model = shutil.copytree(self.model, self.verbatim.folder / "model")
        return self.model

    def change_a_weight(self):
        change_a_weight(self.own_model())

    def change_the_template(self, old="<|im_start|>assistant", new="<|im_start|>the assistant"):
        path = self.own_model() / "tokenizer_config.json"
        config = json.loads(path.read_text())
        assert old in config["chat_template"]
        config["chat_template"] = config["chat_template"].replace(old, new)
        path.write_text(json.dumps(config))


def causes(rows):
    """Of the cases that did not pass: the cause, or else the status."""
    return {k: row["cause"] or row["status"] for k, row in rows.items() if row["status"] != "pass"}
