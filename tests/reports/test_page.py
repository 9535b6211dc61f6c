"""The page in headless Chromium, offline."""

import csv
import shutil
from dataclasses import replace

import pytest

from profcollect.parsers.diagnosis import Finding
from profcollect.parsers.model import SourceLine
from profcollect.reports.folder import write_report

from .synthetic import HOSTILE, MATMUL, case, hostile, large, matmul, report

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
expect = playwright.expect
POINT = ".mark-symbol.role-mark path"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser, tmp_path, cached_bundle):
    """Opens a report's page, moved away from its folder. Any error, dialog or request fails the test."""
    context = browser.new_context(offline=True, has_touch=True)
    troubles = []

    def opened(made, width=1280):
        write_report(made, tmp_path / "report", [])
        address = (tmp_path / "report/index.html").rename(tmp_path / "alone.html").as_uri()
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on(
            "console", lambda message: message.type in ("error", "warning") and troubles.append(message.text)
        )
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url != address and troubles.append(request.url))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert troubles == []


def wait_for_charts(page):
    expect(page.locator(".chart:not(.drawn)")).to_have_count(0, timeout=60_000)


def test_the_page_opens_with_findings_draws_every_chart_and_shows_a_tooltip(open_page):
    page = open_page(report(matmul(), **MATMUL))
    expect(page.locator("#findings li").first).to_contain_text(
        "Best at width=256: algorithm=prefetch, block=32"
    )
    expect(page.locator("#findings dl")).to_contain_text("CPU: Synthetic processor")
    wait_for_charts(page)
    drawn = [
        chart.locator(f"{POINT}, .mark-rect.role-mark path").count() for chart in page.locator(".chart").all()
    ]
    assert drawn == [8, 8, 6, 6] + [12] * 12
    page.locator(f"[data-chart=naive-duration_ns] {POINT}").nth(3).hover()
    expect(page.locator("#tooltip dd")).to_have_text([
        "8", "1024", "2,025 ms", "1,964 to 2,085 ms (95% confidence interval)",
        "CPU: Synthetic processor, timed by the program",
    ])  # fmt: skip


def test_on_a_phone_cases_filter_sort_and_open_and_nothing_is_wider_than_the_screen(open_page):
    page = open_page(report(matmul(), **MATMUL | {"metrics": "duration_ns"}), width=380)
    wait_for_charts(page)
    page.fill("#filter", "naive block=8")
    expect(page.locator("#count")).to_have_text("4 of 48 cases")
    for _ in range(2):
        page.locator("#case-table th", has_text="Time").click()
    expect(page.locator(".case td:nth-child(3)")).to_have_text(["1024", "768", "512", "256"])
    page.locator(".case").last.click()
    expect(page.locator(".details pre")).to_have_text("./matmul -width=256 'two words'")
    expect(page.locator(".details")).to_contain_text("21.7, 22.4, 23.0")
    expect(page.locator(".details h4")).to_have_text(["Metrics", "Where the time goes", "Commands"])
    widths = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
    assert page.evaluate(f"{widths}.every((box) => box.scrollWidth <= box.clientWidth)")
    point = page.locator(f"[data-chart=naive-duration_ns] {POINT}").nth(3)
    point.scroll_into_view_if_needed()
    page.wait_for_timeout(100)  # the scroll event hides a tooltip
    page.touchscreen.tap(point.bounding_box()["x"] - 5, point.bounding_box()["y"] - 5)
    expect(page.locator("#tooltip")).to_contain_text("2,025 ms")
    box = page.locator("#tooltip").bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 380


def test_names_and_output_stay_text_on_the_page(open_page):
    page = open_page(report(hostile()))
    wait_for_charts(page)
    expect(page.locator("h1")).to_have_text(HOSTILE[0])
    page.locator(f"[data-chart=duration_ns] {POINT}").nth(1).hover(force=True)
    expect(page.locator("#tooltip")).to_contain_text(HOSTILE[0])
    page.select_option("#status", "not-ok")
    expect(page.locator("#case-table th").last).to_have_text("Cause")
    page.locator(".case").click()
    expect(page.locator(".details pre")).to_contain_text(HOSTILE[0])
    assert page.locator("img").count() == 0


def test_a_page_of_ten_thousand_cases_opens_and_responds(open_page):
    page = open_page(report(large(10_000), metrics="duration_ns"))
    expect(page.locator(".case")).to_have_count(100)
    page.fill("#filter", "variant=v9 unroll=9 tile=t9")
    expect(page.locator("#count")).to_have_text("10 of 10,000 cases")
    last = page.locator(".chart").last
    last.scroll_into_view_if_needed()
    expect(last.locator(POINT)).to_have_count(100, timeout=60_000)


def downloaded(page, button):
    with page.expect_download() as download:
        page.locator(button).click()
    return list(csv.reader(download.value.path().read_text("utf-8").splitlines()))


def nine_series():
    cases = [case({"k": f"={k}", "n": n}, n * (k + 1)) for k in range(9) for n in (1, 2)]
    for each in cases:
        each.intervals["duration_ns"] = (0.9 * each.metrics["duration_ns"], 1.1 * each.metrics["duration_ns"])
    return report(cases, metrics="duration_ns", bars=[])


def test_nine_series_differ_and_a_legend_entry_leaves_one_of_them_to_see_and_download(open_page):
    page = open_page(nine_series())
    wait_for_charts(page)
    points = page.locator(f"[data-chart=duration_ns] {POINT}")
    assert len({point.get_attribute("fill") for point in points.all()}) == 9
    assert (
        len({round(bar.bounding_box()["x"]) for bar in page.locator(".mark-rule.role-mark line").all()}) == 18
    )
    page.locator(".role-legend-label text", has_text="=2").click()
    expect(points).to_have_count(2)
    header, *rows = downloaded(page, ".chart > .download")
    assert (header[:2], "Time (ms)" in header) == (["k", "n"], True)
    assert [(row[0], row[header.index("Time (ms)")]) for row in rows] == [("'=2", "3"), ("'=2", "6")]
    page.locator(".role-legend-label text", has_text="=2").click()
    expect(points).to_have_count(18)
    assert downloaded(page, "[data-table=duration_ns] .download")[3][:3] == ["'=2", "3.0", "6.0"]
    page.fill("#filter", "k==8")
    assert downloaded(page, ".controls .download")[1:] == [["'=8", "1", "ok", "9"], ["'=8", "2", "ok", "18"]]


def test_the_address_holds_the_view_and_back_restores_it(open_page):
    page = open_page(report(matmul(), **MATMUL | {"metrics": "duration_ns"}))
    page.fill("#filter", "naive block=8")
    page.locator(".case").first.click()
    shared = page.url
    page.fill("#filter", "tiled")
    page.go_back()
    expect(page.locator("#filter")).to_have_value("naive block=8")
    expect(page.locator(".details")).to_have_count(1)
    page.go_back()
    expect(page.locator(".details")).to_have_count(0)
    expect(page.locator("#count")).to_have_text("4 of 48 cases")
    page.goto("about:blank")
    page.goto(shared)
    expect(page.locator(".details")).to_contain_text("algorithm=naive, block=8, width=256")
    assert page.locator("nav a", has_text="Kernels").get_attribute("href") == "#section-kernels"


def test_the_page_is_dark_in_a_dark_theme_and_prints_every_case(open_page):
    page = open_page(report([case({"n": n}, n) for n in range(1, 151)]))
    wait_for_charts(page)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
    expect(page.locator(".role-axis-label text").first).to_have_attribute("fill", "#e6edf3")
    expect(page.locator(".case")).to_have_count(100)
    page.pdf()
    expect(page.locator(".case")).to_have_count(150)
    expect(page.locator("#findings code")).to_have_text("repeats")
    assert "`" not in page.locator("main").inner_text()


def test_source_code_stays_text_and_only_counts_are_marked_as_simulated(open_page):
    line = SourceLine("a/k.cu", 7, "<img src=x onerror=alert(1)>", {"samples": 5}, {"samples": 1})
    finding = Finding(
        "latency_bound", "k", "bound by latency", "it waits", "wait less", 1, {}, (line,), "samples"
    )
    counted = case({"k": "a"}, 1, metrics={"cgma_flops": 2}, simulated=["cgma_flops"], findings=[finding])
    page = open_page(report([counted, replace(counted, id="b", params={"k": "b"}, estimates=["cgma_flops"])]))
    expect(page.locator("td.code")).to_have_text(line.code)
    expect(page.locator(".case").first.locator("td")).to_have_text(
        ["a", "ok", "1.00", "2 (simulated)", "bound by latency"]
    )
    page.locator(".case").first.click()
    expect(page.locator(".details")).to_contain_text(f"k.cu:7: 5 stall samples (100%){line.code}")
