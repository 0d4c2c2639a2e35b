//! The HTML page, used in a real browser.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;
use target_tests::support::{command, finish};

use super::files::MARKUP;
use super::search;

/// Uses the page as a reader would, then replaces it with what was seen.
const READER: &str = r#"<script>
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const press = (key) => document.dispatchEvent(new KeyboardEvent("keydown", { key }));
const look = () => ({ at: one(".counter").textContent, line: one(".current")?.textContent });
const background = () => getComputedStyle(document.body).backgroundColor;
const seen = { start: look(), lanes: all(".lane").map((lane) => lane.textContent) };
press("ArrowRight"); seen.next = look();
press("ArrowLeft"); seen.back = look();
press("d"); seen.decisive = look();
one(".row.failure").click(); seen.clicked = look();
seen.light = background(); one('#theme').click(); seen.dark = background();
Object.assign(seen, {
  marked: all(".row.decisive").length, message: one(".message").textContent, title: document.title,
  injected: all("img").length, fetched: performance.getEntriesByType("resource").length,
});
document.documentElement.textContent = "SEEN" + [...new TextEncoder().encode(JSON.stringify(seen))] + "SEEN";
</script>"#;

#[test]
fn the_page_steps_by_key_and_click_and_keeps_text_as_text() {
    let ran = search("awkward-text", &["--html", "page.html"]);
    let page = ran.folder.path().join("page.html");
    fs::write(&page, fs::read_to_string(&page).unwrap() + READER).unwrap();

    let mut chromium = command("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args([
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=profile",
        "--dump-dom",
    ]);
    if page.metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    let browsed = finish(chromium.arg(&page));
    let bytes = browsed.output.split("SEEN").nth(1).unwrap_or_else(|| panic!("{browsed}"));
    let bytes: Vec<u8> =
        bytes.split(',').map(|byte| byte.parse().expect(&browsed.output)).collect();
    let seen: Value = serde_json::from_slice(&bytes).unwrap();

    let line = |moment: &str| seen[moment]["line"].as_str().unwrap();
    assert!(line("start").contains("COUNT.load(SeqCst); // </script><img src=x"), "{seen}");
    assert_ne!(seen["next"]["at"], seen["start"]["at"]);
    assert_eq!(seen["back"], seen["start"]);
    assert!(
        line("decisive").contains("COUNT.store(seen + 1, SeqCst); // ]]> <!-- &amp;"),
        "{seen}"
    );
    assert!(line("clicked").contains("assert!"), "{seen}");
    assert_eq!(seen["lanes"], serde_json::json!(["main", r#"</script>"'\u{1b}\n"#]));
    assert_eq!(seen["marked"], 3);
    assert!(seen["message"].as_str().unwrap().contains(MARKUP));
    assert_ne!(seen["light"], seen["dark"]);
    assert_eq!(seen["title"], "Weaver report");
    assert_eq!([&seen["injected"], &seen["fetched"]], [0, 0]);
}
