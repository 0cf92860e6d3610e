//! The `forgeguard` command.

fn main() -> std::process::ExitCode {
    forgeguard::cli::main()
}
