//! Headless Chromium, driven through chromedriver.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::process::free_port;
use super::{Http, Process, wait_until};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Http,
    session: String,
    _process: Process,
}

impl Browser {
    pub fn start() -> Self {
        let port = free_port();
        let process = Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")));
        let driver = Http::plain(&format!("127.0.0.1:{port}"));
        wait_until("chromedriver", || driver.get("/status").is_success());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let is_root = Path::new("/proc/self").metadata().unwrap().uid() == 0;
        flags.extend(is_root.then_some("--no-sandbox"));
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let id = driver.post("/session", &wanted).json()["value"]["sessionId"].take();
        Self { driver, session: format!("/session/{}", id.as_str().unwrap()), _process: process }
    }

    #[track_caller]
    fn command(&self, path: &str, body: &Value) -> Value {
        self.driver.post(&format!("{}/{path}", self.session), body).json()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.command("goog/cdp/execute", &json!({"cmd": command, "params": parameters}))
    }

    pub fn open(&self, address: &str, path: &str) {
        self.command("url", &json!({"url": format!("http://{address}{path}")}));
    }

    pub fn emulate(&self, scheme: &str, width: u32) {
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", &media);
        let screen =
            json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", &screen);
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?})?.innerText ?? ''"));
        text.as_str().unwrap().to_owned()
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.command(
            "actions",
            &json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// Of the whole page, into `target/tmp`.
    pub fn screenshot(&self, name: &str) {
        let shot = self.devtools("Page.captureScreenshot", &json!({"captureBeyondViewport": true}));
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png")), png)
            .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.send("DELETE", &self.session, &[], "");
    }
}
