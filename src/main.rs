/// It also replaces `malloc`, in which DuckDB spends a fifth of its time on small statements.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    downriver::cli::main()
}
