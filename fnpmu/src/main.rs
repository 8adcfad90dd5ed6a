fn main() -> std::process::ExitCode {
    fnpmu::run()
}
