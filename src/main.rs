fn main() -> std::process::ExitCode {
    downriver::cli::main()
}
