import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.seals import STAGES, send_all
from tests.web.rig import AWKWARD_PARTS, MARKUP, PANEL, audit, awkward_line, run_into_trouble, serving

expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):
    """A test fails if the page's script does, or if the page breaks its own policy."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    yield page
    page.close()
    assert faults == []


def test_the_line_is_drawn_with_its_charts_its_traced_alarm_and_its_accuracy_from_its_own_files(page, web):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(web.url)
    expect(page.locator(".stage .name")).to_have_text(STAGES)
    # The shared line has stood still since the first test that used it, however long ago that was.
    calm = re.compile("^(Normal|No recent part)$")
    expect(page.locator(".stage .chip")).to_have_text([calm, calm, "Alarm began here"])
    expect(page.locator(".plot .estimate")).to_have_count(4)
    hardness = page.locator("figure", has_text="Hardness")
    readings = web.get("/api/series", index="Hardness").json["Hardness"]["reading"]
    expect(hardness.locator(".reading")).to_have_count(sum(each is not None for each in readings))
    assert (
        hardness.locator(".out").count()
        > 0
        == page.locator("figure", has_text="Width").locator(".out").count()
    )
    trace = page.locator(".alarm", has_text="Hardness is").locator(".backtrace")
    expect(trace).to_contain_text(re.compile("Hardness.*curing.*CoreTemperature"))
    score = web.get("/api/status").json["estimates"]["quality"]["Width"]
    cells = page.locator("#accuracy tr", has_text="Width").locator("td").all_inner_texts()
    shown = [float(cell.split()[0]) for cell in cells[1:3]]
    assert shown == pytest.approx([score["error"], score["gauge_only_error"]], rel=0.06)
    assert all(url.startswith(web.url) for url in fetched)

    page.get_by_role("button", name="extrusion").click()
    expect(page.locator("figcaption strong")).to_have_text(["Width"])


def test_advice_or_the_reason_for_none_is_shown_and_a_control_can_be_tried(page, web):
    page.goto(web.url)
    advice = web.get("/api/status").json["advice"]
    moved = [name for suggestion in advice["suggestions"] for name in suggestion["setpoints"]]
    expect(page.locator("#advice > div").last).to_contain_text(moved[0] if moved else advice["silence"])
    page.get_by_label("Control", exact=True).select_option("ScrewSpeed")
    page.get_by_role("slider").fill("31.5")
    width = web.get("/api/what-if", control="ScrewSpeed", value=31.5).json["quality"]["Width"]
    expect(page.locator("#what-if tr", has_text="Width")).to_contain_text(
        f"+{width['then'] - width['now']:.2f}"
    )
    page.get_by_role("slider").fill("36")
    expect(page.locator("#what-if")).to_contain_text("history does not cover")


def test_a_part_whose_id_is_markup_tells_its_story_as_text(page, web):
    page.goto(web.url)
    page.locator(".stage").get_by_role("link", name=MARKUP).last.click()
    expect(page.get_by_label("Part id")).to_have_value(MARKUP)
    expect(page.locator("#story .tiles h2")).to_have_text(STAGES)
    expect(page.locator(".traces article", has_text="Hardness").locator("td").first).to_have_text(
        "CoreTemperature"
    )
    expect(page.get_by_role("button", name=PANEL["horn"]["label"])).to_be_visible()
    assert page.locator("main img, main b").count() == 0
    page.get_by_label("Part id").fill("<i>nobody")
    page.keyboard.press("Enter")
    expect(page.locator("#story")).to_contain_text("no record of a part '<i>nobody'")


@pytest.mark.parametrize(("width", "height"), [(768, 1024), (1024, 768)])
def test_every_view_fits_a_tablet_and_tags_can_be_filtered(page, web, width, height):
    page.set_viewport_size({"width": width, "height": height})
    for place, drawn in (("line", ".plot"), ("part=P000200", ".traces"), ("commissioning", "#tags td")):
        page.goto(f"{web.url}#{place}")
        expect(page.locator(drawn).first).to_be_visible()
        cut_off = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText)"
        assert page.locator("html, .scroll, .label").evaluate_all(cut_off) == []
    page.get_by_label("Filter tags").fill("melt")
    expect(page.locator("#tags td:first-child")).to_have_text(["MeltTemperature", "MeltPressure"])


def test_a_stranger_is_asked_for_the_token_before_anything_changes(page, web):
    page.goto(web.url)
    switch = page.get_by_role("switch", name="Night shift")
    switch.click()
    page.get_by_label("Link or token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#login-error")).to_contain_text("not this daemon's token")
    assert web.get("/api/panel").json["night"]["on"] is False
    page.get_by_label("Link or token").fill(web.link)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()
    switch.click()
    expect(switch).to_be_checked()


def test_an_operator_attends_to_an_alarm_and_sees_when_the_page_is_stale(page, tmp_path, seals_model):
    with serving(tmp_path, seals_model) as site:
        page.goto(site.web.link)
        expect(page.locator(".plot")).to_have_text(["No part yet"] * 4)
        assert site.web.token not in page.url
        run_into_trouble(site)
        alarm = page.locator(".alarm", has_text="usual pattern").first
        for button, outcome in (
            ("Acknowledge", "acknowledged"),
            ("1 h", "shelved until"),
            ("Unshelve", "Acknowledge"),
        ):
            alarm.get_by_role("button", name=button).click()
            expect(alarm).to_contain_text(outcome)
        assert [entry["action"] for entry in audit(site.daemon)] == ["acknowledge", "shelve", "unshelve"]

        site.daemon.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#banners")).to_contain_text("is not live")
        expect(alarm.get_by_role("button", name="Acknowledge")).to_be_disabled()
        site.daemon.process.send_signal(signal.SIGCONT)
        expect(page.locator("#banners")).to_be_empty()


def test_an_awkward_line_is_drawn_in_every_view(page, tmp_path):
    model, messages = awkward_line(tmp_path / "awkward.koop")
    with serving(tmp_path, model) as site:
        send_all(site.plant, messages)
        site.plant.wait_for("estimate/", 3 * AWKWARD_PARTS)
        page.goto(site.web.url)
        expect(page.locator(".stage .name")).to_have_text(["<b>store", "constructor", "3"])
        expect(page.locator(".plot .estimate")).to_have_count(6)
        page.get_by_role("button", name="Next").click()
        expect(page.locator(".plot .estimate")).to_have_count(2)
        page.goto(f"{site.web.url}#part=0")
        expect(page.locator("#story tr", has_text="Supplier").first).to_contain_text(MARKUP)
        limits = [site.web.get("/api/part", id=part).json["limits"].values() for part in "01"]
        assert [list(own)[2]["upper"] for own in limits] == [0, 9]
        page.goto(f"{site.web.url}#commissioning")
        expect(page.locator("#tags tr", has_text="Supplier")).to_contain_text(MARKUP)
        assert site.web.get("/metrics").status == 200 and "Traceback" not in site.daemon.log


def test_with_users_nothing_shows_before_a_login(page, tmp_path, seals_model):
    users = {"ann": {"password": {"env": "ANN"}}}
    with serving(tmp_path, seals_model, web={"users": users}, environment={"ANN": "correct horse"}) as site:
        page.goto(site.web.url)
        page.get_by_label("Name").fill("ann")
        assert "seals" not in page.content()
        page.get_by_label("Password").fill("correct horse")
        page.keyboard.press("Enter")
        expect(page.locator(".stage .name")).to_have_text(STAGES)
        page.get_by_role("button", name="Log out ann").click()
        expect(page.get_by_label("Password")).to_be_visible()
