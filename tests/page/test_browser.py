"""The page in Chromium, served by `fastfit serve`."""

import json

import pytest
from playwright.sync_api import expect

from tests.e2e.builders import card, node, placed_pod, pod
from tests.page.support import chromium, deployment, reserve, serving

MARKUP = "\"'><img src=x><b id=injected>&amp;"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("demo"), "--demo") as server:
        yield server


@pytest.fixture(scope="module")
def crowded(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    objects = [node(f"n{number:02}", [16384] * 8) for number in range(60)]
    objects += [
        placed_pod(f"job-{number}", f"n{number:02}", f"GPU-n{number:02}-0", 8192, namespace=f"t{number % 15}")
        for number in range(60)
    ]
    objects += [
        node(f"odd{MARKUP}", [card("<b id=injected>", 1024, type=f"model{MARKUP}")]),
        pod(f"odd{MARKUP}", 999_999, namespace=f"team{MARKUP}"),
    ]
    (folder / "cluster.json").write_text(json.dumps(objects))
    with serving(folder, "--snapshot", folder / "cluster.json") as server:
        yield server


@pytest.fixture
def visit(browser):
    """Opens a page whose clock a test can move. None may break its policy, throw, or call another server."""
    contexts, faults = [], []

    def open_page(server, frozen=False, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.clock.install(time="2030-01-01T00:00:00Z")
        if frozen:
            page.clock.pause_at("2030-01-01T01:00:00Z")
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda call: call.url.startswith(f"{server.url}/") or faults.append(call.url))
        page.goto(server.url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def tile(page, name):
    return page.locator("article").filter(has=page.get_by_role("heading", name=name, level=3))


def broken_words(page):
    return page.locator("th, td, .totals dd").evaluate_all(
        r"""(cells) => cells.flatMap(({ firstChild: text }) =>
          [...(text?.data ?? "").matchAll(/[\w,\u00a0]+/g)].filter((word) => {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            return range.getClientRects().length > 1;
          }).map(String))"""
    )


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def ask(page, text):
    page.get_by_label("Manifest").fill(text)
    page.get_by_label("Manifest").press("Control+Enter")
    return page.locator("#answer")


def test_the_demo_shows_cards_by_namespace_waiting_pods_and_the_queue(demo, visit):
    page = visit(demo)
    expect(page.locator("#summary")).to_contain_text("188416 MiB")
    bars = tile(page, "gpu-big").locator(".card .bar")
    shares = bars.locator("g rect")
    assert shares.first.bounding_box()["width"] / bars.first.bounding_box()["width"] == pytest.approx(
        7 / 8, abs=0.01
    )
    legend = [
        style(page.get_by_role("link", name=name).locator("rect"), "fill") for name in ("team-a", "team-b")
    ]
    assert [style(each, "fill") for each in shares.all()] == legend
    assert legend[0] != legend[1]
    expect(tile(page, "team-b/chat-1")).to_contain_text("needs 49152 MiB on one card")
    expect(tile(page, "team-a/finetune-0")).to_contain_text("never fits")
    claims = tile(page, "research").get_by_role("rowheader")
    expect(claims).to_have_text(["audio/sweep", "vision/notebook", "vision/training"])


def test_a_refresh_brings_a_hold_and_keeps_focus_open_lists_and_the_box(demo, visit, request):
    page = visit(demo, frozen=True)
    page.get_by_label("Manifest").fill("half written")
    opener = tile(page, "team-b/chat-1").get_by_text("All reasons")
    opener.press("Enter")
    expect(page.locator(".card .hatched")).to_have_count(0)
    reserve(demo, "translate", "team-b", "20Gi")
    request.addfinalizer(lambda: demo.http.delete("/v1/apps/team-b/translate").raise_for_status())
    page.clock.fast_forward(3000)
    expect(tile(page, "gpu-big").locator(".card .hatched")).to_have_count(1)
    expect(page.get_by_role("listitem").filter(has_text="team-b/translate reserved")).to_be_visible()
    expect(opener).to_be_focused()
    expect(tile(page, "team-b/chat-1").locator(".reasons")).to_be_visible()
    expect(page.get_by_label("Manifest")).to_have_value("half written")


def test_it_says_when_it_is_out_of_date_and_recovers(demo, visit):
    page = visit(demo, frozen=True)
    page.set_viewport_size({"width": 360, "height": 400})
    page.get_by_label("Manifest").scroll_into_view_if_needed()
    page.route(f"{demo.url}/", lambda route: route.abort())
    page.clock.fast_forward(3000)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("alert")).to_contain_text("out of date: fastfit does not answer")
    expect(tile(page, "gpu-big")).to_be_visible()
    page.unroute(f"{demo.url}/")
    page.clock.fast_forward(3000)
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize(
    "reply",
    [
        {"status": 200, "content_type": "text/html", "body": "<h3>Sign in</h3>"},
        {"status": 302, "headers": {"Location": "sign-in"}},
        {"status": 401, "content_type": "text/plain", "body": "Sign in"},
    ],
    ids=lambda reply: str(reply["status"]),
)
def test_a_sign_in_page_is_neither_a_refresh_nor_an_answer(demo, visit, reply):
    page = visit(demo, frozen=True)
    stamp = page.locator("#updated").inner_text()
    page.route("**/*", lambda route: route.fulfill(**reply))
    page.clock.fast_forward(3000)
    expect(page.get_by_role("alert")).to_contain_text("something other than fastfit answered")
    expect(page.locator("#updated")).to_have_text(stamp)
    expect(ask(page, deployment(1, 1))).to_contain_text("something other than fastfit answered")


def test_selected_text_holds_back_the_time_too_and_an_old_answer_is_doubted(demo, visit, request):
    page = visit(demo, frozen=True)
    expect(ask(page, deployment(1, 40000))).to_contain_text("It fits")
    stamp = page.locator("#updated").inner_text()
    tile(page, "gpu-big").get_by_role("heading").select_text()
    reserve(demo, "translate", "team-b", "20Gi")
    request.addfinalizer(lambda: demo.http.delete("/v1/apps/team-b/translate").raise_for_status())
    page.clock.fast_forward(3000)
    expect(page.get_by_role("alert")).to_contain_text("while text is selected")
    expect(page.locator("#updated")).to_have_text(stamp)
    expect(page.locator("#answered")).to_contain_text("The cluster has changed")
    assert page.evaluate("getSelection().toString()").strip() == "gpu-big"
    page.evaluate("getSelection().empty()")
    page.clock.fast_forward(10_000)
    expect(page.locator(".card .hatched")).to_have_count(1)
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#updated")).not_to_have_text(stamp)


def test_a_stall_is_shown_while_it_lasts_and_refreshing_goes_on_after_it(demo, visit):
    page = visit(demo, frozen=True)
    page.evaluate("""() => {
      const real = fetch;
      window.fetch = (address) => new Promise((answer) => {
        window.release = () => { window.fetch = real; answer(real(address)); };
      });
    }""")
    page.clock.fast_forward(3000)
    stamp = page.locator("#updated").inner_text()
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("alert")).to_contain_text("is late")
    page.evaluate("release()")
    expect(page.locator("#updated")).not_to_have_text(stamp)
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_an_edit_takes_the_answer_away_and_a_reload_keeps_the_text(demo, visit):
    page = visit(demo)
    for field, text in (("Namespace", "team-a"), ("Manifest", deployment(9, 70000))):
        expect(ask(page, deployment(1, 1))).to_contain_text("It fits")
        page.get_by_role("textbox", name=field).fill(text)
        expect(page.locator("#answer")).to_be_empty()
    page.reload()
    expect(page.get_by_label("Manifest")).to_have_value(deployment(9, 70000))
    expect(page.get_by_role("textbox", name="Namespace")).to_have_value("team-a")


def test_on_a_phone_a_search_hit_comes_first_and_tables_break_no_word(demo, visit):
    page = visit(demo, viewport={"width": 360, "height": 600})
    page.get_by_role("searchbox").fill("chat-1")
    expect(page.get_by_role("heading", level=2)).to_have_text(["Waiting pods", "Will it fit?"])
    expect(tile(page, "team-b/chat-1")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="Show everything").click()
    expect(tile(page, "research")).to_be_visible()
    expect(ask(page, deployment(1, 1))).to_contain_text("It fits")
    assert not broken_words(page)


def test_no_figure_and_no_word_of_a_table_is_broken_at_any_width(demo, visit):
    page = visit(demo, frozen=True)
    # As for 5,000 nodes.
    page.locator(".totals dd").first.evaluate(r"(figure) => figure.textContent = '3,276,800,000\u00a0MiB'")
    for width in (360, 620, 910, 1280, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        assert not broken_words(page), width
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_refreshing_can_be_paused(demo, visit):
    page = visit(demo, frozen=True)
    page.get_by_label("Refresh").uncheck()
    page.evaluate("() => { window.calls = 0; window.fetch = () => (calls++, new Promise(() => {})) }")
    page.clock.fast_forward(60_000)
    assert page.evaluate("calls") == 0
    expect(page.get_by_role("alert")).to_contain_text("switched off")
    page.get_by_label("Refresh").check()
    assert page.evaluate("calls") == 1


def test_the_box_says_whether_and_where_and_changes_nothing(demo, visit):
    page, before = visit(demo), demo.http.get("/v1/nodes").json()
    expect(ask(page, deployment(2, 20000))).to_contain_text("It fits")
    expect(page.locator("#answer td")).to_have_text(["gpu-big", "GPU-big-1"])
    expect(ask(page, deployment(3, 20000))).to_contain_text("It does not fit")
    expect(ask(page, json.dumps(pod("p", 50000)))).to_contain_text("set nvidia.com/gpumem to 40960")
    expect(ask(page, "kind: Pod\nkind: Job")).to_contain_text("line 2")
    assert demo.http.get("/v1/nodes").json() == before


def test_search_and_paging_by_keyboard(crowded, visit):
    page = visit(crowded)
    names = page.locator("#nodes h3")
    expect(names).to_have_count(24)
    page.get_by_role("link", name="Next").focus()
    for first in ("n24", "n48"):
        page.keyboard.press("Enter")
        expect(names.first).to_have_text(first)
    page.go_back()
    expect(names.first).to_have_text("n24")
    page.keyboard.press("/")
    page.keyboard.type("T3/JOB")
    expect(names).to_have_text(["n03", "n18", "n33", "n48"])
    page.reload()
    expect(names).to_have_count(4)
    page.keyboard.press("/")
    for name in ("Waiting pods", "Pools", "Will it fit?"):
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name=name)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Manifest")).to_be_focused()


def test_names_and_messages_stay_text(crowded, visit):
    page = visit(crowded)
    page.get_by_role("searchbox").fill(f"odd{MARKUP}")
    expect(page.locator("#nodes h3")).to_have_text([f"odd{MARKUP}"])
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value(f"odd{MARKUP}")
    expect(page.locator(".card")).to_contain_text(f"model{MARKUP}")
    expect(page.locator("#waiting h3")).to_contain_text(f"team{MARKUP}/odd{MARKUP}")
    expect(ask(page, "<b id=injected>")).to_contain_text("<b id=injected>")
    expect(page.locator("img, #injected")).to_have_count(0)


def test_light_and_dark_are_legible_and_a_phone_needs_no_sideways_scrolling(demo, visit):
    def luminance(locator, name):
        channels = [int(each) / 255 for each in style(locator, name)[4:-1].split(",")]
        linear = [((each + 0.055) / 1.055) ** 2.4 for each in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    page = visit(demo, viewport={"width": 360, "height": 700})
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert (luminance(page.locator("body"), "backgroundColor") > 0.5) == (scheme == "light")
        pairs = [(each, ".panel") for each in ("h3", ".quiet", "summary")]
        for text, ground in pairs + [(each, each) for each in (".good", ".warn", ".bad", "button")]:
            ink = luminance(page.locator(text).first, "color") + 0.05
            paper = luminance(page.locator(ground).first, "backgroundColor") + 0.05
            assert max(ink / paper, paper / ink) >= 4.5, (scheme, text)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
