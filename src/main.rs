fn main() -> std::process::ExitCode {
    berth::run()
}
