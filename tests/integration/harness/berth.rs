//! The binary under test.

use std::process::Command;

use super::{Http, Process, wait_for, wait_until};

pub fn berth() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    // No test may find the developer's own cluster or settings.
    command.env_clear().current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Any run of spaces and line ends in the output counts as one space.
    #[track_caller]
    pub fn assert_says(&self, parts: &[&str]) {
        let squeezed = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in parts {
            assert!(squeezed.contains(part), "{part}\nis not in\n{}{}", self.stdout, self.stderr);
        }
    }
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub struct Berth {
    pub process: Process,
    pub address: String,
    pub http: Http,
}

impl Berth {
    /// Returns once it listens, which may be before it is ready.
    pub fn listening(arguments: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        Self::of(Process::spawn(
            berth().args(["serve", "--listen=127.0.0.1:0", "--log-format=json"]).args(arguments),
        ))
    }

    pub fn of(mut process: Process) -> Self {
        let address = wait_for("berth to listen", || {
            process.assert_running();
            process.addresses().into_iter().next()
        });
        Self { process, http: Http::plain(&address), address }
    }

    pub fn serve(arguments: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let berth = Self::listening(arguments);
        berth.wait_until_ready();
        berth
    }

    pub fn wait_until_ready(&self) {
        wait_until("berth to be ready", || self.http.get("/readyz").is_success());
    }

    /// The value of a series, written as in the exposition. One with labels is 0 until it first appears.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let reply = self.http.get("/metrics");
        assert!(reply.is_success(), "{reply:?}");
        let value =
            reply.text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        assert!(value.is_some() || series.ends_with('}'), "there is no metric {series}");
        value.map_or(0, |value| value.trim_end_matches(".0").parse().unwrap())
    }

    pub fn answered(&self, verb: &str, outcome: &str) -> u64 {
        self.metric(&format!("berth_requests_total{{verb=\"{verb}\",outcome=\"{outcome}\"}}"))
    }
}
