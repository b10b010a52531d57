"""One real server, with a real browser and real shells."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time

import httpx
import polars as pl
import psutil
import pytest

import residb
from analysis.experiment import channel
from store.errors import UserError
from store.queries import select
from tests.conftest import TASK, snapshot, task_rows
from tests.residb.test_commands import NASTY

pytestmark = pytest.mark.xdist_group("workbench")

RESIDB = [sys.executable, "-m", "residb"]
PROMPT = {"prompt": " the of a cat to in", "answer": " one", "foil": " two"}
LONG_JOB = ["behaviour", "--corpus", "many", "--ablate", "neuron:0.1", "--randoms", "150"]


class Bench:
    def __init__(self, store, model):
        self.store, self.model = store, model
        self.home = tempfile.TemporaryDirectory()  # a socket's path must be short
        self.environment = os.environ | {"XDG_RUNTIME_DIR": self.home.name}
        self.environment["RESIDB_STORE"] = str(store.folder.path)

    def start(self, port=0):
        self.process = self.shell("serve", "--model", self.model, "--port", port, "--no-browser")
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        self.root, self.token = self.address.split("/?token=")
        self.port = int(self.root.rpartition(":")[2])

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=20)

    def shell(self, *words, **settings):
        settings = {"env": self.environment, "stdout": -1, "stderr": -1} | settings
        return subprocess.Popen([*RESIDB, *map(str, words)], text=True, **settings)

    def post(self, route, **body):
        headers = {"authorization": f"token {self.token}"}
        return httpx.post(
            f"{self.root}/api/{route}", json=body, headers=headers, timeout=100, trust_env=False
        )

    def until(self, condition):
        for _ in range(3000):
            if condition():
                return
            time.sleep(0.03)
        pytest.fail("it never happened")


@pytest.fixture(scope="module")
def bench(tmp_path_factory, tiny):
    # The children of a job in the background would otherwise ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    store = residb.open(tmp_path_factory.mktemp("workbench") / "store")
    store.ingest(task_rows(), **TASK, corpus="animals", model=tiny["neox"])
    store.ingest(task_rows(1500, seed=1), **TASK, corpus="many", model=tiny["neox"])
    store.heads(corpus="animals")
    store.trace("neuron:1.3", corpus="animals")
    store.top(corpus="animals", sites="mlp", k=3)
    bench = Bench(store, tiny["neox"])
    bench.start()
    yield bench
    bench.stop()


@pytest.fixture
def page(bench, browser):
    page, faults = browser.new_context().new_page(), []
    page.set_default_timeout(40_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on(
        "request", lambda r: r.url.startswith((bench.root, "data:", "blob:")) or faults.append(r)
    )
    page.goto(bench.address)
    settle(page)
    yield page
    page.context.close()
    assert not faults


def settle(page):
    page.wait_for_selector("#panel-parts[aria-busy=false]:not([data-stale])")


def enter(page, **fields):
    for name, value in fields.items():
        page.fill(f"#page-prompt [name={name}]", value)
    page.press("[name=prompt]", "Enter")


def cells(page, table):
    rows = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"{table} tr", rows)[1:]


def answers_of(page, holder, cli):
    """Run a panel's command and its Python line, and give the rows, on which they must agree."""
    shell, python = page.locator(f"{holder} .lines pre").all_text_contents()[:2]
    status, printed, said = cli(*shlex.split(shell)[1:], "--format", "json")
    assert status == 0, said
    rows = eval(python)
    assert json.loads(printed) == [pytest.approx(row, abs=1e-5) for row in rows.to_dicts()]
    return rows


def test_a_hunch_goes_from_a_typed_prompt_to_a_finding_and_its_rows(page, bench, cli):
    before = snapshot(bench.store.folder.path)
    enter(page, **PROMPT, counterfactual=" the of a dog to in")
    settle(page)

    def titles(selector):
        found = page.eval_on_selector_all(selector, "all => all.map(one => one.title)")
        return [float(title.split()[-1]) for title in found]

    rows = {view: answers_of(page, f"#panel-{view}", cli) for view in ("next", "tokens", "lens")}
    rows |= {
        v: answers_of(page, f"#panel-{v}", cli) for v in ("units", "text", "attention", "parts")
    }
    close = {"rel": 0.01, "abs": 1e-5}
    shown = [float(prob) for _, prob in cells(page, "#next .bars")]
    assert shown == pytest.approx(rows["next"]["prob"].to_list(), **close)
    entropies = titles("#tokens .tokens:last-child span")
    assert entropies == pytest.approx(rows["tokens"]["entropy"].to_list(), **close)
    fifth = rows["lens"].filter(rank=5).sort("position", "depth")
    assert titles("#lens td") == pytest.approx(fifth["prob"].to_list(), **close)
    units = [cell.split()[0] for row in cells(page, "#units") for cell in row[1:]]
    assert units == rows["units"]["component"].to_list()
    assert page.text_content("#text .written") == rows["text"]["text"].item()
    heads = rows["parts"].filter(pl.col("component").str.starts_with("head"))
    effects = titles("#parts .matrix [data-component^=head]")
    assert effects == pytest.approx(heads["effect"].to_list(), **close)

    page.focus("#parts .matrix [data-component='head:0.0']")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.text_content("#inspector h2") == "head:1.1"
    weights = rows["attention"].filter(component="head:1.1", position=5)["weight"]
    assert titles("#inspector .tokens span") == pytest.approx(weights.to_list(), abs=0.01)
    page.wait_for_selector("#known table")
    habits = answers_of(page, "#known", cli)
    assert float(cells(page, "#known table")[0][1]) == pytest.approx(habits["previous"][0], **close)

    page.click("text=Ablate it")
    settle(page)
    _, intact, edited = cells(page, "#before-after")[0]
    effect = heads.filter(component="head:1.1")["effect"].item()
    assert float(edited) - float(intact) == pytest.approx(effect, abs=0.02)
    assert snapshot(bench.store.folder.path) == before

    page.select_option("#task", "animals")
    page.click("#test")
    finding = page.text_content("#job .verdict")
    assert "ablate head:1.1 to counterfactual" in finding
    summary = answers_of(page, "#job", cli)
    page.click("text=These findings in SQL")
    page.wait_for_selector("#result table")
    (_, sentence, lead, *_), _ = cells(page, "#result")
    assert finding.startswith(sentence)
    assert float(lead) == pytest.approx(summary["excess"].drop_nulls()[0], **close)
    assert answers_of(page, "#result", cli)["sentence"][0] == sentence

    page.go_back()
    assert page.input_value("[name=ablate]") == "head:1.1"
    page.go_back()
    assert page.input_value("[name=ablate]") == ""


def test_a_token_leads_to_a_unit_its_examples_and_a_dragged_norm(page, bench):
    page.click("#tokens [data-position='2']")
    page.click("#inspector .examples button")
    unit = page.text_content("#inspector h2")
    page.wait_for_selector("text=The tokens that it promotes")
    page.click("text=Add it")
    settle(page)
    for norm in ("1", "2", "-3"):  # faster than the replies
        page.eval_on_selector(
            "#norm-slider", f"s => {{ s.value = {norm}; s.oninput({{target: s}}) }}"
        )
    settle(page)
    seen = bench.store.look(
        page.input_value("[name=prompt]"), add=unit, norms=-3, model=bench.model
    )
    shown = [float(row[1]) for row in cells(page, "#next .bars")]
    assert shown == pytest.approx(seen.next()["prob"].to_list(), rel=0.01)

    example = bench.store.examples(feature=unit, corpus="animals").row(0, named=True)
    page.click("#known .examples button")
    page.wait_for_url("**signals=*")
    assert page.input_value("[name=prompt]").endswith(example["before"] + example["text"])


def test_a_node_of_the_graph_shows_what_is_known_of_it_and_is_ablated(page, bench, cli):
    page.click("#panel-graph >> text=Compute it")
    page.fill("#panel-graph [type=range]", "30")
    assert page.locator("#panel-graph .node").count() == 30
    node = page.locator("#panel-graph .node.neuron").first
    name, position = node.get_attribute("data-component"), node.get_attribute("data-at")
    node.click()
    page.wait_for_selector("#known .examples")
    page.wait_for_selector("text=The tokens that it promotes")
    edges = answers_of(page, "#panel-graph", cli).filter(target=name, target_position=int(position))
    shown = float(cells(page, "#panel-graph table:first-of-type")[0][1].replace("−", "-"))
    assert abs(shown) == pytest.approx(edges["weight"].abs().max(), rel=0.01)

    page.click(f"text=Ablate it at token {position} alone")
    page.wait_for_url(f"**at={position}*")
    settle(page)
    shell = page.text_content("#panel-next .lines pre")
    assert f"--ablate {name}" in shell
    assert f"--at {position}" in shell


def test_a_mistake_stands_beside_its_field_and_text_stays_text(page, bench, cli):
    enter(page, prompt=NASTY[0], answer="", foil="", counterfactual="")
    settle(page)
    assert page.text_content("#tokens .tokens") == NASTY[0]
    page.click("#by-hand summary")
    for field, value in (("ablate", "head:9.<b>"), ("ablate", "mlp:9"), ("foil", " two")):
        enter(page, **{"ablate": "", field: value})
        said = cli("look", NASTY[0], f"--{field}", value, "--model", bench.model)[2]
        fault = page.text_content(f"[data-fault={field}]:not(:empty)")
        assert said.endswith(f"residb: {fault}\n")
        assert page.text_content("#tokens .tokens") == NASTY[0]

    page.click("[data-page=sql]")
    page.fill("[name=query]", f"SELECT '{NASTY[0]}' AS \"<i>\", range AS n FROM range(120)")
    page.press("[name=query]", "Control+Enter")
    page.wait_for_selector("text=1 to 50 of 120")
    page.click("#result >> text=Next")
    page.wait_for_selector("text=51 to 100 of 120")
    assert cells(page, "#result")[0] == [NASTY[0], "50"]
    page.click("#chart-form button")
    page.wait_for_selector("#chart img")
    with page.expect_download() as download:
        page.click("#download")
    assert pl.read_csv(download.value.path()).shape == (120, 2)
    assert page.locator("main img").count() == 1


def test_the_store_shows_its_report_its_runs_and_its_prompts(page):
    page.click("[data-page=store]")
    report = page.frame_locator("#report")
    report.locator("#explorer-kind").select_option(label="Neurons")
    example = report.locator(".window[role=link]").first
    text = example.locator("mark").text_content()
    example.click()
    page.wait_for_selector("#page-prompt")
    assert page.input_value("[name=prompt]").endswith(text)
    page.goto(page.url.partition("#")[0] + "#store?tab=runs")
    page.wait_for_selector("#tab-runs >> text=residb heads --corpus animals")
    page.click("[data-tab=prompts]")
    page.click("#listed-prompts li:nth-child(2) button")
    assert page.input_value("[name=counterfactual]") == task_rows()["other"][1]


def test_a_file_of_prompts_becomes_a_task(page, bench, tmp_path):
    task_rows(12).rename({"other": "counterfactual"}).write_csv(tmp_path / "own.csv")
    page.set_input_files("#task-file", tmp_path / "own.csv")
    page.wait_for_selector("#task option[value=own]", state="attached")
    rows = bench.store.sql("FROM task_prompts WHERE corpus = 'own' ORDER BY document")
    assert rows["counterfactual_text"].to_list() == task_rows(12)["other"].to_list()
    page.set_input_files("#task-file", tmp_path / "own.csv")
    assert "already" in page.text_content("#test-fault:not(:empty)")


def test_nothing_answers_without_the_token_or_to_another_host_or_origin(bench):
    def status(method, path, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return httpx.request(
            method, bench.root + path, headers=headers, trust_env=False
        ).status_code

    opened = httpx.get(bench.address, trust_env=False)
    assert "HttpOnly" in opened.headers["set-cookie"]
    cookie = opened.headers["set-cookie"].partition(";")[0]
    for route in (("GET", "/"), ("GET", "/static/prompt.js"), ("POST", "/api/about")):
        assert status(*route, cookie=cookie) == 200
        assert status(*route, cookie=cookie, host="localhost:9", origin="http://localhost:9") == 200
        assert status(*route) == status(*route, cookie=cookie + "0") == 403
        assert status(*route, authorization="token") == 403
        for host in ("example.test", "127.0.0.1.example.test", "example.test@localhost"):
            assert status(*route, cookie=cookie, host=host) == 403
        for origin in ("http://example.test", "http://127.0.0.1:9", "null"):
            assert status(*route, cookie=cookie, origin=origin) == 403
    assert status("GET", "/report") == 403
    assert status("GET", "/report", cookie=cookie, sec_fetch_site="same-site") == 403
    assert status("GET", "/api/test", cookie=cookie) == 405
    assert bench.post("sql", query="x" * 2**20).status_code == 413
    assert bench.post("look", prompt=PROMPT | {"model": "other"}).status_code == 400


def test_a_query_from_the_page_neither_writes_nor_reads_outside_the_store(bench, tmp_path):
    outside, inside = tmp_path / "outside.csv", bench.store.folder.path
    outside.write_text("component\nhead:0.0\n")
    before, sealed = snapshot(inside), bench.store.folder.sealed()
    assert len(bench.store.sql(f"FROM '{outside}'")) == 1
    writing = f"COPY (SELECT 1) TO '{inside}/new.csv'"
    for query in (
        f"FROM '{outside}'",
        f"FROM read_text('{inside}/{os.path.relpath(outside, inside)}')",
        f"FROM glob('{tmp_path}/*')",
        writing,
        f"{writing}; SELECT 1",
        f"EXPLAIN ANALYZE {writing}",
        f"COPY (PIVOT runs ON kind) TO '{inside}/new.csv'",
        f"ATTACH '{inside}/new.db'",
        f"FROM \"enable_logging\" /**/ (storage = 'file', storage_path = '{inside}/log')",
        "FROM query('SELECT 1')",
        "SET enable_external_access = true",
    ):
        with pytest.raises(UserError, match="workbench"):
            select(sealed, query)
    reading = f"FROM '{outside}'"
    for route in ("sql", "chart", "download"):
        refused = bench.post(route, query=reading, chart={"x": "component", "y": "component"})
        assert "only the store" in refused.json()["error"]
    assert "only the store" in bench.post("look", prompt=PROMPT | {"ablate": reading}).text
    assert snapshot(inside) == before
    assert len(select(sealed, "PIVOT (SELECT kind FROM runs WHERE kind <> 'query') ON kind;")) == 1
    assert len(bench.store.sql(reading)) == 1


def test_the_shells_channel_is_its_owners_alone(bench, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", bench.home.name)
    found = channel.Channel(bench.store.folder.path)
    assert found.socket.is_socket()
    assert found.folder.stat().st_mode & 0o777 == 0o700
    if os.getuid() == 0:
        os.chmod(bench.home.name, 0o755)
        script = "import os, socket, sys; os.setuid(65534); socket.socket(1).connect(sys.argv[1])"
        tried = subprocess.run([sys.executable, "-c", script, found.socket], capture_output=True)
        assert b"PermissionError" in tried.stderr
    monkeypatch.setattr(channel, "installation", lambda: pytest.fail("it trusted the folder"))
    found.folder.chmod(0o755)
    try:
        assert channel.run_served(["look", "a", "--store", str(bench.store.folder.path)]) is None
    finally:
        found.folder.chmod(0o700)


def test_a_served_command_behaves_as_it_would_alone(bench, cli, tmp_path):
    traced = bench.environment | {"PYTHONPROFILEIMPORTTIME": "1"}
    for words in (
        ["look", " the cat", "--model", bench.model, "--ablate", "mlp:1"],
        ["behaviour", "--corpus", "animals", "--format", "markdown"],
        ["behaviour", "--corpus", "nothing"],
    ):
        process = bench.shell(*words, env=traced)
        printed, said = process.communicate()
        assert "polars" not in said
        said = "".join(line for line in said.splitlines(True) if not line.startswith("import time"))
        assert (process.returncode, printed, said) == cli(
            *words, "--store", bench.store.folder.path
        )
    words = ["look", " a", "--model", bench.model, "--out", "rows.csv"]
    assert bench.shell(*words, cwd=tmp_path, umask=0o077).communicate() == ("", "")
    assert (tmp_path / "rows.csv").stat().st_mode & 0o777 == 0o600

    other = bench.shell("behaviour", "--corpus", "nothing", env=traced | {"RESIDB_ALONE": "1"})
    assert "polars" in other.communicate()[1]


def test_other_code_is_another_installation(tmp_path, monkeypatch):
    (tmp_path / "sql").mkdir()
    monkeypatch.setattr(channel, "_ROOT", tmp_path)
    before = channel.installation()
    assert before == channel.installation()
    (tmp_path / "sql" / "new.sql").touch()
    assert before != channel.installation()


def test_a_job_blocks_no_query_and_resumes_after_ctrl_c_or_cancel(bench, cli, tmp_path):
    work, job = bench.store.folder.path / "work", bench.shell(*LONG_JOB)
    bench.until(lambda: any(work.glob("*/*/behaviour-000000*")))
    assert bench.post("sql", query="SELECT 1 AS one").json()["table"]["rows"] == [["1"]]
    assert "--randoms 150" in bench.post("status").json()["busy"]
    job.send_signal(signal.SIGINT)
    assert "Stopped. Repeat the command" in job.communicate()[1]
    assert job.returncode == 130
    assert any(work.glob("*/*/behaviour-000000*"))

    edits = {"ablate": "neuron:0.1", "to": "zero"}
    bench.post("test", corpus="many", edits=edits)
    assert "A job is running" in bench.post("test", corpus="many", edits=edits).text
    bench.until(lambda: (bench.post("status").json()["job"].get("progress") or [0, 0])[1])
    bench.post("cancel")
    assert bench.post("status").json()["job"]["state"] == "cancelled"
    bench.post("test", corpus="many", edits=edits)
    bench.until(lambda: bench.post("status").json()["job"]["state"] == "done")
    fresh = residb.open(tmp_path / "fresh")
    fresh.ingest(task_rows(1500, seed=1), **TASK, corpus="many", model=bench.model)
    expected = fresh.behaviour(**edits)["margin"].to_list()
    assert bench.store.behaviour(corpus="many", **edits)["margin"].to_list() == pytest.approx(
        expected
    )


def test_a_second_server_and_a_port_in_use_get_one_line(bench, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", bench.home.name)
    status, _, said = cli("serve", "--store", bench.store.folder.path)
    assert (status, said.count("\n"), bench.address in said) == (2, 1, True)
    status, _, said = cli("serve", "--store", tmp_path / "other", "--port", bench.port)
    assert (status, said.count("\n"), "is in use" in said) == (2, 1, True)
    assert not (tmp_path / "other").exists()


def test_a_killed_server_is_said_and_the_page_goes_on_when_it_is_back(page, bench):
    (worker,) = psutil.Process(bench.process.pid).children()
    bench.process.kill()
    bench.process.communicate()
    bench.until(lambda: not worker.is_running() or worker.status() == "zombie")
    enter(page, prompt=" we sat on it")
    assert "does not answer" in page.text_content("#lost:not([hidden])")
    alone = bench.shell("behaviour", "--corpus", "nothing")
    bench.start(bench.port)
    assert "Unknown corpus" in alone.communicate()[1]
    page.wait_for_selector("#tokens .tokens:text-is('we sat on it'), #lens :text('3 ·it')")
    assert page.is_hidden("#lost")
