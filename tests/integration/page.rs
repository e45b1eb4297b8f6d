//! The status page in a real browser.

use serde_json::{Value, json};

use crate::harness::browser::{Browser, ENTER, TAB};
use crate::harness::{Berth, Object, node, pod, pods, wait_until};

/// The least contrast between any text and what is behind it, by WCAG's formula.
const LEAST_CONTRAST: &str = r"(() => {
  const parts = color => color.match(/[\d.]+/g).map(Number);
  const light = color => parts(color).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = at => (color => parts(color)[3] === 0 ? behind(at.parentElement) : color)(getComputedStyle(at).backgroundColor);
  const texts = [...document.body.querySelectorAll('*')].filter(at => [...at.childNodes].some(node => node.nodeType === 3));
  return Math.min(...texts.map(at => light(getComputedStyle(at).color) / light(behind(at))).map(r => Math.max(r, 1 / r)));
})()";

fn serve(objects: impl IntoIterator<Item = Object>) -> Berth {
    let file = tempfile::NamedTempFile::new().unwrap();
    let items: Value = objects.into_iter().map(|object| object.0).collect();
    std::fs::write(&file, json!({"kind": "List", "items": items}).to_string()).unwrap();
    Berth::serve(&["--snapshot", file.path().to_str().unwrap()])
}

fn follow_by_keyboard(browser: &Browser, link: &str) {
    let is_focused = |_: &u32| {
        browser.press(TAB);
        browser.evaluate("document.activeElement.innerText").as_str().unwrap().starts_with(link)
    };
    assert!((0..40).find(is_focused).is_some(), "the keyboard never reached {link}");
    let before = browser.evaluate("location.href");
    browser.press(ENTER);
    wait_until("the next page", || {
        browser
            .evaluate("document.readyState == 'complete' ? location.href : ''")
            .as_str()
            .is_some_and(|now| !now.is_empty() && before != now)
    });
}

fn assert_fits(browser: &Browser) {
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
}

#[test]
#[ignore = "needs Chromium: use tests/run"]
fn the_demo_fills_every_view_in_light_and_dark_and_by_keyboard() {
    let (berth, browser) = (Berth::serve(&["--demo"]), Browser::start());
    let mut backgrounds = Vec::new();
    for (scheme, width) in [("dark", 400), ("dark", 1280), ("light", 1280)] {
        browser.emulate(scheme, width);
        browser.open(&berth.address, "/");
        browser.screenshot(&format!("status-{scheme}-{width}"));
        assert_fits(&browser);
        let contrast = browser.evaluate(LEAST_CONTRAST).as_f64().unwrap();
        assert!(contrast >= 4.5, "{contrast} in {scheme}");
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
    }
    assert_ne!(backgrounds[1], backgrounds[2]);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(
        (browser.count(".zone"), browser.count(".rack"), browser.count(".cells i")),
        (3, 6, 48)
    );
    assert_eq!(browser.text("figure h3"), "games/arena skew 1");
    assert!(browser.text("#queues").contains("72 / 80 cpu"));
    assert!(browser.text("#reservations").contains("rejected"));
    assert!(browser.count(".lane span") == 3 && browser.count(".load span") > 0);

    follow_by_keyboard(&browser, "games/lobby");
    assert_eq!(browser.text("figure h3"), "games/lobby skew 4, drifted");
    assert_eq!(berth.metric("berth_worst_skew"), 4);
    follow_by_keyboard(&browser, "analytics/report-6");
    browser.screenshot("explanation");
    assert_eq!(browser.text("h1"), "analytics/report-6 waits for quota");
    assert!(browser.text("main").contains("3 of 4"), "{}", browser.text("main"));
}

#[test]
#[ignore = "needs Chromium: use tests/run"]
fn markup_from_the_cluster_stays_text() {
    let markup = r#""'><b id=x>x</b><script>document.title='x'</script>&amp;"#;
    let gate = json!({"schedulingGates": [{"name": "berth.dev/wait"}]});
    let berth = serve([
        node(markup, 4).in_rack(markup, markup),
        pod("runs").distributed().ask("spread-group", markup).on(markup),
        pod("waits").ask("spread", markup).spec(gate),
    ]);
    let browser = Browser::start();
    let is_inert = || browser.count("#x, script") == 0 && browser.evaluate("document.title") != "x";
    browser.open(&berth.address, "/");
    follow_by_keyboard(&browser, "default/\"");
    for place in ["figure h3", ".zone h4", ".rack"] {
        assert!(browser.text(place).contains(markup) && is_inert(), "{place}");
    }
    assert_eq!(
        browser.evaluate("document.querySelector('.cells i').title"),
        format!("{markup}: 1")
    );
    follow_by_keyboard(&browser, "default/waits");
    assert!(browser.text("main").contains(&markup[1..]) && is_inert(), "{}", browser.text("main"));
    browser.open(&berth.address, "/pod?%3Cb%20id%3Dx%3E=1");
    assert!(browser.text("h1").contains("<b id=x>") && is_inert());
}

#[test]
#[ignore = "needs Chromium: use tests/run"]
fn five_thousand_nodes_fit_on_a_small_page() {
    let nodes = (0..5000).map(|n| {
        node(format!("n{n}"), 64)
            .in_rack(&format!("zone-{}", n % 3), &format!("rack-{:03}", n / 120 * 3 + n % 3))
    });
    let members = pods("web", 12_000, Object::distributed).into_iter().enumerate();
    let gate = json!({"schedulingGates": [{"name": "berth.dev/wait"}]});
    let waiting = pods("late", 1000, |pod| pod.spec(gate.clone()));
    let berth = serve(
        nodes.chain(members.map(|(n, pod)| pod.on(&format!("n{}", n * 7 % 5000)))).chain(waiting),
    );
    assert!(berth.http.get("/").text.len() < 400_000);
    let browser = Browser::start();
    browser.emulate("light", 1280);
    browser.open(&berth.address, "/");
    browser.screenshot("status-5000");
    assert_fits(&browser);
    assert_eq!(browser.count(".cells i"), 5000);
    assert!(browser.text("figcaption").contains("2000 node(s) with 3"));
    assert!(browser.text("#waiting").contains("And 800 younger"));
    assert!(
        browser.evaluate("document.querySelector('figure').offsetHeight").as_u64() < Some(1000)
    );
}
