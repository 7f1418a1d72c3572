//! The `hawser` program.

fn main() -> std::process::ExitCode {
    hawser::main()
}
