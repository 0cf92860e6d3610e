"""Uses the dashboard and reads a report in Chromium. Arguments: the proxy, a folder for screenshots, the report."""

import json
import shutil
import sys
import urllib.request
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

proxy, shots, report = sys.argv[1:]
TOOLS = json.loads((Path(__file__).parents[2] / "fixtures/tools.json").read_text())
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
]


def model_says(text, model="small"):
    body = json.dumps(
        {"model": model, "tools": TOOLS, "messages": [{"role": "user", "content": text}]}
    ).encode()
    request = urllib.request.Request(
        f"{proxy}/v1/chat/completions", body, {"Authorization": "Bearer key-of-ann"}
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()


def look(page, name):
    for scheme in ["light", "dark"]:
        for size, width in [("wide", 1200), ("narrow", 380)]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 720})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, size)
            red = (
                page.evaluate("getComputedStyle(document.body).backgroundColor")
                .split("(")[1]
                .split(",")[0]
            )
            assert (int(red) < 128) == (scheme == "dark"), (name, scheme)
            page.screenshot(path=f"{shots}/{name}-{scheme}-{size}.png", full_page=True)


with sync_playwright() as playwright:
    expect.set_options(timeout=120_000)
    page = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=QUIET
    ).new_page()
    faults, fetched = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console", lambda message: "status of 401" in message.text or faults.append(message.text)
    )
    page.on("request", lambda request: fetched.append(request.url))

    page.goto(f"{proxy}/forge/ui")
    for key, status in [
        ("wrong", "That key is unknown."),
        ("key-of-ann", "Live · ann · capture on"),
    ]:
        page.get_by_label("Your API key").fill(key)
        page.get_by_role("button").click()
        expect(page.get_by_role("status")).to_have_text(status)
    expect(page.get_by_text("None yet.")).to_be_visible()

    detail = page.locator("#detail")
    model_says(f"Look: {MARKUP}", model=MARKUP)
    expect(detail.locator("pre").first).to_have_text(f"Look: {MARKUP}")
    assert page.title() == "forgeguard" and page.locator("img").count() == 0

    for text in [
        '<tool_call>{"name": "read_file", "arguments": {"path": "src/main.rs"}}</tool_call>',
        '<tool_call>{"name": "weather_now", "arguments": {"city": "Oslo"}}</tool_call>',
        "<function=run_command><parameter=command>cargo test</parameter></function>",
        "All the tests pass.",
        "I will look it up.\n[TOOL_CALLS]GetWeather[ARGS]{city: 'Oslo', unit: 'Celsius',}",
    ]:
        model_says(text)
    expect(page.locator("#requests button")).to_have_count(6)
    expect(page.locator("#figures")).to_contain_text("Inferences saved3")
    page.locator("#requests button", has_text="retried").click()
    expect(detail.locator("h3")).to_have_text(
        ["Raw reply 1", "Raw reply 2", "Delivered", "What the plugins did"]
    )
    expect(detail).to_contain_text("call-check rejected unknown-tool")
    page.locator("#requests button").first.press("Enter")
    expect(detail.locator("pre").last).to_contain_text(
        'get_weather({"city":"Oslo","unit":"celsius"})'
    )
    expect(page.locator("#plugins")).to_contain_text("repair")
    look(page, "dashboard")

    page.goto(Path(report).as_uri())
    expect(page.locator("h2")).to_have_text("<img src=x>|7B")
    expect(page.get_by_role("img", name="guarded: 3/4 correct, 30% to 95%")).to_be_visible()
    bar, track = (page.locator(name).last.bounding_box()["width"] for name in [".bar", ".track"])
    assert round(bar / track, 2) == 0.75
    look(page, "report")

    assert not faults, faults
    assert all(url.startswith((f"{proxy}/forge/ui", "file:", "data:")) for url in fetched), fetched
